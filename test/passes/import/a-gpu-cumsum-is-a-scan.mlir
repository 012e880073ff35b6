// JAX lowers a cumsum to chlo.scan for a GPU, and to a window for other devices.
// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s --implicit-check-not=spmd.custom

// CHECK: %[[SCAN:.*]] = spmd.scan "sum" %arg0 dim 1
// CHECK: %[[FIRST:.*]] = spmd.reshape %arg1 {{.*}} -> tensor<2x1xf32>
// CHECK: spmd.add %[[FIRST]], %[[SCAN]]
// CHECK: %[[TOTAL:.*]] = spmd.reduce "sum" %arg0 dims [1]
// CHECK: spmd.add %arg1, %[[TOTAL]]
func.func @main(%x: tensor<2x3xf32>, %start: tensor<2xf32>) -> (tensor<2x3xf32>, tensor<2xf32>) {
  %0:2 = "chlo.scan"(%x, %start) <{dimension = 1 : i64, is_associative = true, is_reverse = false}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = "stablehlo.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    "stablehlo.return"(%sum, %sum) : (tensor<f32>, tensor<f32>) -> ()
  }) : (tensor<2x3xf32>, tensor<2xf32>) -> (tensor<2x3xf32>, tensor<2xf32>)
  return %0#0, %0#1 : tensor<2x3xf32>, tensor<2xf32>
}
