// RUN: shardc-opt %s --spmd-localize | FileCheck %s

// CHECK: @main(%arg0: tensor<4x3xi32>
// CHECK: %[[HELD:.*]] = spmd.compare "lt" {{.*}} -> tensor<3xi1>
// CHECK: %[[MOST:.*]] = spmd.constant dense<2147483647>
// CHECK: %[[MASKED:.*]] = spmd.where %[[HELD]], %arg0, %[[MOST]]
// CHECK: spmd.reduce "min" %[[MASKED]] dims [1]
// The padded dimension is not reduced here.
// CHECK: spmd.reduce "sum" %arg0 dims [0]

spmd.mesh <["x"=4]>
func.func @main(%a: tensor<4x10xi32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<4xi32>, tensor<10xi32>) {
  %least = spmd.reduce "min" %a dims [1] : (tensor<4x10xi32>) -> tensor<4xi32>
  %sum = spmd.reduce "sum" %a dims [0] : (tensor<4x10xi32>) -> tensor<10xi32>
  return %least, %sum : tensor<4xi32>, tensor<10xi32>
}
