// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

!x = tensor<4x?xf32, #spmd.extent<[4, width]>>
!column = tensor<4x1xf32>

spmd.size "width" from 1 to 64
spmd.size "other" from 1 to 64

// CHECK-LABEL: func @own_width
// CHECK: spmd.layer_norm
func.func @own_width(%x: !x) -> !x {
  %size = spmd.size_value "width" : () -> tensor<i64>
  %count = spmd.cast %size : (tensor<i64>) -> tensor<f32>
  %epsilon = spmd.constant dense<0.25> : tensor<f32>
  %squares = spmd.mul %x, %x : (!x, !x) -> !x
  %sum = spmd.reduce "sum" %squares dims [1] : (!x) -> !column
  %mean = spmd.div %sum, %count : (!column, tensor<f32>) -> !column
  %padded = spmd.add %mean, %epsilon : (!column, tensor<f32>) -> !column
  %scale = spmd.rsqrt %padded : (!column) -> !column
  %y = spmd.mul %x, %scale : (!x, !column) -> !x
  return %y : !x
}

// CHECK-LABEL: func @other_size
// CHECK-NOT: spmd.layer_norm
func.func @other_size(%x: !x) -> !x {
  %size = spmd.size_value "other" : () -> tensor<i64>
  %count = spmd.cast %size : (tensor<i64>) -> tensor<f32>
  %epsilon = spmd.constant dense<0.25> : tensor<f32>
  %squares = spmd.mul %x, %x : (!x, !x) -> !x
  %sum = spmd.reduce "sum" %squares dims [1] : (!x) -> !column
  %mean = spmd.div %sum, %count : (!column, tensor<f32>) -> !column
  %padded = spmd.add %mean, %epsilon : (!column, tensor<f32>) -> !column
  %scale = spmd.rsqrt %padded : (!column) -> !column
  %y = spmd.mul %x, %scale : (!x, !column) -> !x
  return %y : !x
}
