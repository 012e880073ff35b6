// StableHLO's spellings of the gradients, whose kernel or whose dilated input has a variable size.
// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

spmd.size "n" from 3 to 99
!x = tensor<2x4x?xf32, #spmd.extent<[2, 4, n]>>
!long = tensor<2x4x?xf32, #spmd.extent<[2, 4, n*2]>>

// CHECK-LABEL: @main
// CHECK-DAG: spmd.convolution_kernel_gradient {{.*}} strides [2] low [1] kernel_dilation [1]
// CHECK-DAG: spmd.convolution_input_gradient {{.*}} strides [2] low [1] kernel_dilation [1]
func.func @main(%x: !long, %dy: !x, %w: tensor<4x4x3xf32>) -> (tensor<4x4x3xf32>, !long) {
  %dw = spmd.convolution "ibA,ioM->obA" %x, %dy strides [1] low [1] high [0] input_dilation [1]
      kernel_dilation [2] : (!long, !x) -> tensor<4x4x3xf32>
  %dx = spmd.convolution "biA,ioM->boA" %dy, %w strides [1] low [1] high [2] input_dilation [2]
      kernel_dilation [1] : (!x, tensor<4x4x3xf32>) -> !long
  return %dw, %dx : tensor<4x4x3xf32>, !long
}
