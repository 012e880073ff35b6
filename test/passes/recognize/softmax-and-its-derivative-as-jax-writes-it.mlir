// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

func.func @main(%x: tensor<4x8xf32>, %g: tensor<4x8xf32>) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  // CHECK: %[[Y:.*]] = spmd.softmax %arg0 dim 1
  %max = spmd.reduce "max" %x dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %shifted = spmd.sub %x, %max : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %e = spmd.exp %shifted : (tensor<4x8xf32>) -> tensor<4x8xf32>
  %s = spmd.reduce "sum" %e dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %y = spmd.div %e, %s : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  // CHECK-NEXT: %[[DX:.*]] = spmd.softmax_backward %[[Y]], %arg1 dim 1
  %square = spmd.mul %s, %s : (tensor<4x1xf32>, tensor<4x1xf32>) -> tensor<4x1xf32>
  %scaled = spmd.div %g, %square : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %weighted = spmd.mul %scaled, %e : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %total = spmd.reduce "sum" %weighted dims [1] : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %direct = spmd.div %g, %s : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %slope = spmd.sub %direct, %total : (tensor<4x8xf32>, tensor<4x1xf32>) -> tensor<4x8xf32>
  %dx = spmd.mul %slope, %e : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  // CHECK-NEXT: return %[[Y]], %[[DX]]
  return %y, %dx : tensor<4x8xf32>, tensor<4x8xf32>
}
