// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!piece = tensor<4x2xf32>
!all = tensor<4x6xf32>

// CHECK-LABEL: @tiling
// CHECK-NEXT: spmd.concatenate %arg0, %arg1, %arg2 dim 1
// CHECK-NEXT: return
func.func @tiling(%q: !piece, %k: !piece, %v: !piece) -> !all {
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %a = spmd.pad %q, %zero low [0, 0] high [0, 4] : (!piece, tensor<f32>) -> !all
  %b = spmd.pad %k, %zero low [0, 2] high [0, 2] : (!piece, tensor<f32>) -> !all
  %c = spmd.pad %v, %zero low [0, 4] high [0, 0] : (!piece, tensor<f32>) -> !all
  %cb = spmd.add %c, %b : (!all, !all) -> !all
  %sum = spmd.add %cb, %a : (!all, !all) -> !all
  return %sum : !all
}

// CHECK-LABEL: @overlapping
// CHECK-NOT: spmd.concatenate
func.func @overlapping(%q: !piece, %k: !piece, %v: !piece) -> !all {
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %a = spmd.pad %q, %zero low [0, 0] high [0, 4] : (!piece, tensor<f32>) -> !all
  %b = spmd.pad %k, %zero low [0, 1] high [0, 3] : (!piece, tensor<f32>) -> !all
  %c = spmd.pad %v, %zero low [0, 4] high [0, 0] : (!piece, tensor<f32>) -> !all
  %cb = spmd.add %c, %b : (!all, !all) -> !all
  %sum = spmd.add %cb, %a : (!all, !all) -> !all
  return %sum : !all
}
