// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s

// CHECK: spmd.reduce "max" {{.*}} sharded <[{}], max{"x"}>
// CHECK: spmd.all_reduce

spmd.mesh <["x"=2]>
func.func @main(%a: tensor<8x4xi1> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<4xi1> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %y = spmd.reduce "max" %a dims [0] sharded <[{}], max{"x"}> : (tensor<8x4xi1>) -> tensor<4xi1>
  return %y : tensor<4xi1>
}
