// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

func.func @main(%x: tensor<4x8xf32>, %gain: tensor<8xf32>) -> tensor<4x8xf32> {
  // CHECK: %[[Y:.*]] = spmd.layer_norm %arg0, %arg1 epsilon 2.500000e-01 {rms}
  // CHECK-NEXT: return %[[Y]]
  %count = spmd.constant dense<8.0> : tensor<f32>
  %epsilon = spmd.constant dense<0.25> : tensor<f32>
  %squares = spmd.mul %x, %x : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %sum = spmd.reduce "sum" %squares dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %mean = spmd.div %sum, %count : (tensor<4x1xf32>, tensor<f32>) -> tensor<4x1xf32>
  %padded = spmd.add %mean, %epsilon : (tensor<4x1xf32>, tensor<f32>) -> tensor<4x1xf32>
  %scale = spmd.rsqrt %padded : (tensor<4x1xf32>) -> tensor<4x1xf32>
  %factor = spmd.mul %scale, %gain : (tensor<4x1xf32>, tensor<8xf32>) -> tensor<4x8xf32>
  %y = spmd.mul %x, %factor : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
