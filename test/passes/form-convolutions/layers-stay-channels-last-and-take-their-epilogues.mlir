// RUN: shardc-opt %s --spmd-form-convolutions | FileCheck %s --implicit-check-not=spmd.transpose

!x = tensor<2x8x12x12xf32>
!pooled = tensor<2x8x6x6xf32>
!w = tensor<8x8x3x3xf32>
!c = tensor<8x1x1xf32>

// CHECK: %[[X:.*]] = spmd.transpose %arg0 dims [0, 2, 3, 1]
// CHECK: spmd.fused_convolution "output" of "bABi,oiMN->bABo" %[[X]], %arg1 {{.*}} then "sub mul add max" %{{.*}}, %{{.*}}, %[[X]], %
// CHECK: %[[POOLED:.*]] = spmd.pool "max" {{.*}} window [1, 3, 3, 1] strides [1, 2, 2, 1]
// CHECK: %[[Y:.*]] = spmd.fused_convolution "input" of "bABi,oiMN->bABo" %arg1, %[[POOLED]]
// CHECK: spmd.reduce "sum" %[[Y]] dims [1, 2]
func.func @main(%x: !x, %w: !w, %mean: !c, %scale: !c) -> tensor<2x8xf32> {
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %0 = spmd.convolution "biAB,oiMN->boAB" %x, %w strides [1, 1] low [1, 1] high [1, 1] input_dilation [1, 1] kernel_dilation [1, 1] : (!x, !w) -> !x
  %1 = spmd.sub %0, %mean : (!x, !c) -> !x
  %2 = spmd.mul %1, %scale : (!x, !c) -> !x
  %3 = spmd.add %2, %x : (!x, !x) -> !x
  %off = spmd.compare "le" %3, %zero : (!x, tensor<f32>) -> tensor<2x8x12x12xi1>
  %4 = spmd.where %off, %zero, %3 : (tensor<2x8x12x12xi1>, tensor<f32>, !x) -> !x
  %5 = spmd.pool "max" %4 window [1, 1, 3, 3] strides [1, 1, 2, 2] low [0, 0, 1, 1] dilation [1, 1, 1, 1] : (!x) -> !pooled
  %6 = spmd.convolution_input_gradient "biAB,oiMN->boAB" %w, %5 strides [2, 2] low [1, 1] kernel_dilation [1, 1] : (!w, !pooled) -> !x
  %7 = spmd.reduce "sum" %6 dims [2, 3] : (!x) -> tensor<2x8xf32>
  return %7 : tensor<2x8xf32>
}
