// RUN: shardc-opt %s --spmd-grad --spmd-simplify | FileCheck %s

!table = tensor<10x4xf32>
!ids = tensor<6xi32>
!hidden = tensor<6x4xf32>
!logits = tensor<6x10xf32>

// CHECK: %[[H:.*]] = spmd.embedding %arg0, %arg1
// CHECK: %[[DLOGITS:.*]] = spmd.cross_entropy_backward
// CHECK: %[[DH:.*]] = spmd.einsum "tv,vd->td" %[[DLOGITS]], %arg0
// CHECK: %[[HEAD:.*]] = spmd.einsum "tv,td->vd" %[[DLOGITS]], %[[H]]
// CHECK: %[[LOOKUP:.*]] = spmd.embedding_backward %[[DH]], %arg1
// CHECK: %[[GRAD:.*]] = spmd.add %[[HEAD]], %[[LOOKUP]]
// CHECK: return %[[GRAD]]
func.func @main(%table: !table, %ids: !ids, %targets: !ids) -> !table {
  %h = spmd.embedding %table, %ids : (!table, !ids) -> !hidden
  %logits = spmd.einsum "td,vd->tv" %h, %table : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets
      : (!logits, !ids) -> (tensor<f32>, tensor<6xf32>)
  %grad = spmd.gradient %loss wrt %table : (tensor<f32>, !table) -> !table
  return %grad : !table
}
