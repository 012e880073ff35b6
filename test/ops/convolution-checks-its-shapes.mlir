// RUN: shardc-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<2x3x8xf32>, %w: tensor<5x3x4xf32>) {
  // expected-error @below {{has shapes that do not fit its attributes}}
  %0 = spmd.convolution "biA,oiM->boA" %x, %w strides [2] low [0] high [0] input_dilation [1] kernel_dilation [1] : (tensor<2x3x8xf32>, tensor<5x3x4xf32>) -> tensor<2x5x4xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3x8xf32>, %w: tensor<5x3x4xf32>) {
  // expected-error @below {{needs the letters ioM for operand 1}}
  %0 = spmd.convolution "biA,oiA->boA" %x, %w strides [2] low [0] high [0] input_dilation [1] kernel_dilation [1] : (tensor<2x3x8xf32>, tensor<5x3x4xf32>) -> tensor<2x5x3xf32>
  return
}
