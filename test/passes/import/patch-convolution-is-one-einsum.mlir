// RUN: shardc-opt %s --spmd-import-stablehlo --spmd-simplify | FileCheck %s

// CHECK: %[[PATCHES:.*]] = spmd.reshape %arg0 {{.*}} -> tensor<2x2x4x3x4x3xf32>
// CHECK-NEXT: %[[TOKENS:.*]] = spmd.einsum "bAMBNi,MNio->bABo" %[[PATCHES]], %arg1
// CHECK-NEXT: return %[[TOKENS]]
func.func @main(%images: tensor<2x8x12x3xf32>, %kernel: tensor<4x4x3x5xf32>) -> tensor<2x2x3x5xf32> {
  %0 = "stablehlo.convolution"(%images, %kernel) <{
    dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>,
    window_strides = array<i64: 4, 4>, batch_group_count = 1 : i64, feature_group_count = 1 : i64
  }> : (tensor<2x8x12x3xf32>, tensor<4x4x3x5xf32>) -> tensor<2x2x3x5xf32>
  return %0 : tensor<2x2x3x5xf32>
}
