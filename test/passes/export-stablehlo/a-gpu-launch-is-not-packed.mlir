// XLA's GPU pipeline joins gathers without a copy. Its CPU pipeline does not join them.
// RUN: shardc-opt %s --target cuda --spmd-export-stablehlo | FileCheck %s --check-prefix=GPU --implicit-check-not=concatenate
// RUN: shardc-opt %s --spmd-export-stablehlo | FileCheck %s --check-prefix=CPU --implicit-check-not=stablehlo.all_gather

// GPU-COUNT-2: stablehlo.all_gather
// CPU: stablehlo.concatenate
// CPU: stablehlo.all_gather

!t = tensor<8x8xf32>
#rows = #spmd.sharding<[{"x"}, {}]>
#whole = #spmd.sharding<[{}, {}]>
spmd.mesh <["x"=2]>

func.func @main(%a: !t {spmd.sharding = #rows}, %b: !t {spmd.sharding = #rows})
    -> (!t {spmd.sharding = #whole}, !t {spmd.sharding = #whole}) {
  return %a, %b : !t, !t
}
