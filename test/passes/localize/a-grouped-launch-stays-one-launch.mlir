// RUN: shardc-opt %s --spmd-localize | FileCheck %s --implicit-check-not=spmd.group_

// Each element type has its own launch.
// CHECK: spmd.group_all_gather %arg0, %arg2 over <{"x"}>
// CHECK: spmd.group_all_gather %arg1 over <{"x"}>

!f = tensor<8xf32>
!i = tensor<8xi32>
#split = #spmd.sharding<[{"x"}]>
#whole = #spmd.sharding<[{}]>
spmd.mesh <["x"=4]>
func.func @main(%a: !f {spmd.sharding = #split}, %b: !i {spmd.sharding = #split},
                %c: !f {spmd.sharding = #split})
    -> (!f {spmd.sharding = #whole}, !i {spmd.sharding = #whole}, !f {spmd.sharding = #whole}) {
  return %a, %b, %c : !f, !i, !f
}
