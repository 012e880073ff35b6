// RUN: shardc-opt %s --spmd-propagate | FileCheck %s

// The argument leaves its columns open, but the result that updates it does not.
// CHECK: %arg0: {{[^%]*}}<[{"x"}, {}]>

!t = tensor<800x800xf32>
spmd.mesh <["x"=2, "y"=2]>
func.func @main(%w: !t {spmd.sharding = #spmd.sharding<[{"x"}, {?}]>},
                %step: !t {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (!t {spmd.updates = 0, spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %y = spmd.add %w, %step : (!t, !t) -> !t
  return %y : !t
}
