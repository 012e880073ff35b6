// --strict refuses to reshard an operand to settle a conflict, and allows the rest.
// RUN: shardc-opt --strict --spmd-propagate --split-input-file --verify-diagnostics %s | FileCheck %s

spmd.mesh <["x"=2, "y"=2]>
!t = tensor<800x400xf32>

func.func @conflict(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
                    %b: !t {spmd.sharding = #spmd.sharding<[{"y"}, {}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  // expected-error-re @below {{operand 0{{.*}}operand 1{{.*}}dimension 0}}
  %r = spmd.add %a, %b : (!t, !t) -> !t
  return %r : !t
}

// -----

spmd.mesh <["x"=2, "y"=2]>
!t = tensor<800x400xf32>

// CHECK-LABEL: @finishing_a_reduction
// CHECK: spmd.reshard
// CHECK: spmd.exp
func.func @finishing_a_reduction(%a: !t {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>}) -> !t {
  %r = spmd.exp %a : (!t) -> !t
  return %r : !t
}

// CHECK-LABEL: @meeting_an_annotation
// CHECK: spmd.exp %arg0
// CHECK: spmd.reshard {{.*}} sharded <[{"y"}, {}]>
func.func @meeting_an_annotation(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{"y"}, {}]>}) {
  %r = spmd.exp %a : (!t) -> !t
  return %r : !t
}

// CHECK-LABEL: @slicing_a_whole_operand
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}]>
func.func @slicing_a_whole_operand(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
                                   %b: !t {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.add %a, %b : (!t, !t) -> !t
  return %r : !t
}
