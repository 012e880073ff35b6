// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!hidden = tensor<8x4xf32>
!weights = tensor<6x4xf32>
!logits = tensor<8x6xf32>

// CHECK-LABEL: @last_token
// CHECK-NEXT: %[[LAST:.*]] = spmd.slice %arg0 start [-1, 0]
// CHECK-NEXT: %[[Y:.*]] = spmd.einsum "td,vd->tv" %[[LAST]], %arg1
// CHECK-NEXT: spmd.add %[[Y]], %arg2
// CHECK-NEXT: return
func.func @last_token(%h: !hidden, %w: !weights, %bias: tensor<6xf32>) -> tensor<1x6xf32> {
  %y = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !weights) -> !logits
  %logits = spmd.add %y, %bias : (!logits, tensor<6xf32>) -> !logits
  %last = spmd.slice %logits start [-1, 0] : (!logits) -> tensor<1x6xf32>
  return %last : tensor<1x6xf32>
}

// CHECK-LABEL: @needed_anyway
// CHECK-NEXT: spmd.einsum
// CHECK-NEXT: spmd.slice
// CHECK-NEXT: return
func.func @needed_anyway(%h: !hidden, %w: !weights) -> (!logits, tensor<1x6xf32>) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !weights) -> !logits
  %last = spmd.slice %logits start [-1, 0] : (!logits) -> tensor<1x6xf32>
  return %logits, %last : !logits, tensor<1x6xf32>
}

// CHECK-LABEL: @zero_rows
// CHECK: %[[DH:.*]] = spmd.einsum "tv,vd->td" %arg0, %arg2
// CHECK: spmd.pad %[[DH]], {{.*}} low [1, 0] high [0, 0]
// CHECK: %[[H:.*]] = spmd.slice %arg1 start [1, 0]
// CHECK: spmd.einsum "tv,td->vd" %arg0, %[[H]]
func.func @zero_rows(%g: tensor<7x6xf32>, %h: !hidden, %w: !weights) -> (!hidden, !weights) {
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %padded = spmd.pad %g, %zero low [1, 0] high [0, 0] : (tensor<7x6xf32>, tensor<f32>) -> !logits
  %dh = spmd.einsum "tv,vd->td" %padded, %w : (!logits, !weights) -> !hidden
  %dw = spmd.einsum "tv,td->vd" %padded, %h : (!logits, !hidden) -> !weights
  return %dh, %dw : !hidden, !weights
}
