// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

// CHECK-LABEL: @transposes
// CHECK-NEXT: spmd.einsum "mk,nk->nm" %arg0, %arg1
// CHECK-NEXT: return
func.func @transposes(%x: tensor<2x3xf32>, %w: tensor<4x3xf32>) -> tensor<4x2xf32> {
  %t = spmd.transpose %w dims [1, 0] : (tensor<4x3xf32>) -> tensor<3x4xf32>
  %y = spmd.einsum "mk,kn->mn" %x, %t : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %z = spmd.transpose %y dims [1, 0] : (tensor<2x4xf32>) -> tensor<4x2xf32>
  return %z : tensor<4x2xf32>
}

// CHECK-LABEL: @flattened_tokens
// CHECK-NEXT: %[[Y:.*]] = spmd.einsum "mzk,kn->mzn" %arg0, %arg1
// CHECK-NEXT: spmd.add %[[Y]], %arg2
// CHECK-NEXT: return
func.func @flattened_tokens(%x: tensor<2x5x3xf32>, %w: tensor<3x4xf32>, %bias: tensor<4xf32>)
    -> tensor<2x5x4xf32> {
  %flat = spmd.reshape %x : (tensor<2x5x3xf32>) -> tensor<10x3xf32>
  %y = spmd.einsum "mk,kn->mn" %flat, %w : (tensor<10x3xf32>, tensor<3x4xf32>) -> tensor<10x4xf32>
  %z = spmd.add %y, %bias : (tensor<10x4xf32>, tensor<4xf32>) -> tensor<10x4xf32>
  %r = spmd.reshape %z : (tensor<10x4xf32>) -> tensor<2x5x4xf32>
  return %r : tensor<2x5x4xf32>
}

// CHECK-LABEL: @repeated_weights
// CHECK-NEXT: spmd.einsum "bmk,kn->bmn" %arg0, %arg1
// CHECK-NEXT: return
func.func @repeated_weights(%x: tensor<2x5x3xf32>, %w: tensor<3x4xf32>) -> tensor<2x5x4xf32> {
  %copies = spmd.broadcast %w : (tensor<3x4xf32>) -> tensor<2x3x4xf32>
  %y = spmd.einsum "bmk,bkn->bmn" %x, %copies
      : (tensor<2x5x3xf32>, tensor<2x3x4xf32>) -> tensor<2x5x4xf32>
  return %y : tensor<2x5x4xf32>
}
