// RUN: shardc-opt %s --spmd-partition | shardc-opt | FileCheck %s --implicit-check-not=sharded

// CHECK: @main(%arg0: tensor<2x?xf32, #spmd.extent<[8{"x"}, 7{"y"}]>>)
// CHECK: spmd.reduce {{.*}} -> tensor<2xf32, #spmd.extent<[8{"x"}], sum{"y"}>>
// CHECK: spmd.all_reduce {{.*}} -> tensor<2xf32, #spmd.extent<[8{"x"}]>>

spmd.mesh <["x"=4, "y"=2]>
func.func @main(%a: tensor<8x7xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  %sum = spmd.reduce "sum" %a dims [1] : (tensor<8x7xf32>) -> tensor<8xf32>
  return %sum : tensor<8xf32>
}
