// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

// CHECK: %[[SQUARE:.*]] = spmd.mul %arg0, %arg0
// CHECK-NEXT: %[[CUBE:.*]] = spmd.mul %[[SQUARE]], %arg0
// CHECK-NEXT: return %[[SQUARE]], %[[CUBE]]
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %two = spmd.constant dense<2.0> : tensor<f32>
  %three = spmd.constant dense<3.0> : tensor<f32>
  %square = spmd.pow %x, %two : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %cube = spmd.pow %x, %three : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  return %square, %cube : tensor<4xf32>, tensor<4xf32>
}
