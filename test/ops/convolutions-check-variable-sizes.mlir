// RUN: shardc-opt %s --split-input-file --verify-diagnostics

// The count is right for odd sizes only.
spmd.size "n" from 3 to 99
spmd.derived_size "half" = "(n + 1) / 2"
!x = tensor<1x1x?xf32, #spmd.extent<[1, 1, n]>>
!y = tensor<1x1x?xf32, #spmd.extent<[1, 1, half]>>
func.func @main(%x: !x, %w: tensor<1x1x2xf32>) -> !y {
  // expected-error @+1 {{has shapes that do not fit its attributes}}
  %y = spmd.convolution "biA,oiM->boA" %x, %w strides [2] low [1] high [1] input_dilation [1]
      kernel_dilation [1] : (!x, tensor<1x1x2xf32>) -> !y
  return %y : !y
}

// -----

spmd.size "n" from 3 to 99
!x = tensor<1x1x?xf32, #spmd.extent<[1, 1, n]>>
func.func @main(%y: !x, %w: tensor<1x1x2xf32>) -> !x {
  // expected-error @+1 {{has spatial sizes that no one padding relates in all calls}}
  %x = spmd.convolution_input_gradient "biA,oiM->boA" %w, %y strides [2] low [0]
      kernel_dilation [1] : (tensor<1x1x2xf32>, !x) -> !x
  return %x : !x
}

// -----

spmd.size "n" from 3 to 99
!x = tensor<1x1x?xf32, #spmd.extent<[1, 1, n]>>
func.func @main(%x: !x) -> !x {
  // expected-error @+1 {{needs a kernel of fixed spatial sizes}}
  %w = spmd.convolution_kernel_gradient "biA,oiM->boA" %x, %x strides [1] low [0]
      kernel_dilation [1] : (!x, !x) -> !x
  return %w : !x
}
