// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

!scores = tensor<2x4x6xf32>

// CHECK: %[[ONCE:.*]] = spmd.where %arg1, %arg0,
// CHECK-NEXT: spmd.where %arg2, %[[ONCE]],
func.func @main(%x: !scores, %causal: tensor<4x6xi1>, %padding: tensor<2x1x6xi1>) -> !scores {
  %fill = spmd.constant dense<-1.0e4> : tensor<f32>
  %both = spmd.and %causal, %padding : (tensor<4x6xi1>, tensor<2x1x6xi1>) -> tensor<2x4x6xi1>
  %y = spmd.where %both, %x, %fill : (tensor<2x4x6xi1>, !scores, tensor<f32>) -> !scores
  return %y : !scores
}
