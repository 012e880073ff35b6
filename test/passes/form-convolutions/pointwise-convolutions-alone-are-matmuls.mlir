// RUN: shardc-opt %s --spmd-form-convolutions | FileCheck %s --implicit-check-not=spmd.transpose

// CHECK: spmd.einsum "biAM,oiM->boA"
func.func @main(%x: tensor<2x8x12xf32>, %w: tensor<5x8x1xf32>) -> tensor<2x5x12xf32> {
  %0 = spmd.convolution "biA,oiM->boA" %x, %w strides [1] low [0] high [0] input_dilation [1] kernel_dilation [1] : (tensor<2x8x12xf32>, tensor<5x8x1xf32>) -> tensor<2x5x12xf32>
  return %0 : tensor<2x5x12xf32>
}
