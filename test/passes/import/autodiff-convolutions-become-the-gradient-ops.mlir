// RUN: shardc-opt %s --spmd-import-stablehlo --spmd-simplify \
// RUN:   | FileCheck %s --implicit-check-not=spmd.reverse --implicit-check-not=spmd.pad

// The gradients of a convolution with a stride of 2, as JAX writes them.
// CHECK: spmd.convolution_input_gradient "bAi,Mio->bAo" %arg1, %arg2 strides [2] low [1] kernel_dilation [1]
// CHECK: spmd.convolution_kernel_gradient "bAi,Mio->bAo" %arg0, %arg2 strides [2] low [1] kernel_dilation [1]
func.func @main(%x: tensor<2x9x4xf32>, %w: tensor<3x4x6xf32>, %dy: tensor<2x5x6xf32>) -> (tensor<2x9x4xf32>, tensor<3x4x6xf32>) {
  %reversed = "stablehlo.reverse"(%w) <{dimensions = array<i64: 0>}> : (tensor<3x4x6xf32>) -> tensor<3x4x6xf32>
  %dx = "stablehlo.convolution"(%dy, %reversed) <{
    dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, o, i]->[b, 0, f]>, lhs_dilation = array<i64: 2>,
    padding = dense<1> : tensor<1x2xi64>, batch_group_count = 1 : i64, feature_group_count = 1 : i64
  }> : (tensor<2x5x6xf32>, tensor<3x4x6xf32>) -> tensor<2x9x4xf32>
  %dw = "stablehlo.convolution"(%x, %dy) <{
    dimension_numbers = #stablehlo.conv<[f, 0, b]x[i, 0, o]->[0, b, f]>, rhs_dilation = array<i64: 2>,
    padding = dense<1> : tensor<1x2xi64>, batch_group_count = 1 : i64, feature_group_count = 1 : i64
  }> : (tensor<2x9x4xf32>, tensor<2x5x6xf32>) -> tensor<3x4x6xf32>
  return %dx, %dw : tensor<2x9x4xf32>, tensor<3x4x6xf32>
}
