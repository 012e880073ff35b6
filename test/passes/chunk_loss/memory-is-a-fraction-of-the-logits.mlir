// The logits alone would take 823 MB; a chunk, and the other temporaries, take under 100 MB.
// RUN: shardc explain --json %s | FileCheck %s
// CHECK: "temporary_bytes": {{([0-9]{8})(,|$)}}

!table = tensor<50257x768xf32>
!hidden = tensor<4096x768xf32>
!logits = tensor<4096x50257xf32>
!ids = tensor<4096xi32>

func.func @main(%h: !hidden, %w: !table, %targets: !ids) -> (tensor<f32>, !hidden, !table) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets
      : (!logits, !ids) -> (tensor<f32>, tensor<4096xf32>)
  %dh, %dw = spmd.gradient %loss wrt %h, %w : (tensor<f32>, !hidden, !table) -> (!hidden, !table)
  return %loss, %dh, %dw : tensor<f32>, !hidden, !table
}
