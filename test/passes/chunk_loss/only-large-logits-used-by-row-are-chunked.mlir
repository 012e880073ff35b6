// RUN: shardc-opt %s --spmd-grad --spmd-simplify --spmd-propagate --spmd-chunk-loss \
// RUN:   | FileCheck %s --implicit-check-not=spmd.cross_entropy

!table = tensor<8192x64xf32>
!hidden = tensor<2048x64xf32>
!logits = tensor<2048x8192xf32>
!ids = tensor<2048xi32>
!rows = tensor<2048xf32>
!s = tensor<f32>

// CHECK-LABEL: @exactly_32_mib
// CHECK: spmd.cross_entropy {{.*}} (tensor<1024x8192xf32>
func.func @exactly_32_mib(%h: tensor<1024x64xf32>, %w: !table, %targets: tensor<1024xi32>) -> !s {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (tensor<1024x64xf32>, !table) -> tensor<1024x8192xf32>
  %loss, %lse = spmd.cross_entropy "sum" %logits, %targets
      : (tensor<1024x8192xf32>, tensor<1024xi32>) -> (!s, tensor<1024xf32>)
  return %loss : !s
}

// CHECK-LABEL: @returned
// CHECK: spmd.cross_entropy {{.*}} (tensor<2048x8192xf32>
func.func @returned(%h: !hidden, %w: !table, %targets: !ids) -> (!s, !logits) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "sum" %logits, %targets : (!logits, !ids) -> (!s, !rows)
  return %loss, %logits : !s, !logits
}

// CHECK-LABEL: @rows_depend_on_each_other
// CHECK: spmd.cross_entropy {{.*}} (tensor<2048x8192xf32>
func.func @rows_depend_on_each_other(%h: !hidden, %w: !table, %targets: !ids) -> !s {
  %scores = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !table) -> !logits
  %logits = spmd.softmax %scores dim 0 : (!logits) -> !logits
  %loss, %lse = spmd.cross_entropy "sum" %logits, %targets : (!logits, !ids) -> (!s, !rows)
  return %loss : !s
}

// CHECK-LABEL: @backward_needs_the_whole_loss
// CHECK: spmd.cross_entropy {{.*}} (tensor<2048x8192xf32>
// CHECK: spmd.cross_entropy_backward {{.*}} (tensor<2048x8192xf32>
func.func @backward_needs_the_whole_loss(%h: !hidden, %w: !table, %targets: !ids) -> !table {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets : (!logits, !ids) -> (!s, !rows)
  %perplexity = spmd.exp %loss : (!s) -> !s
  %dw = spmd.gradient %perplexity wrt %w : (!s, !table) -> !table
  return %dw : !table
}

// Accuracy is measured row by row, so it is no obstacle.
// CHECK-LABEL: @with_predictions
// CHECK-COUNT-2: spmd.cross_entropy {{.*}} (tensor<1024x8192xf32>
func.func @with_predictions(%h: !hidden, %w: !table, %targets: !ids) -> (!s, !ids) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "sum" %logits, %targets : (!logits, !ids) -> (!s, !rows)
  %best = spmd.argmax %logits dim 1 : (!logits) -> !ids
  return %loss, %best : !s, !ids
}
