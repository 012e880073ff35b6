// RUN: env SHARDC_THRESHOLDS=logits_bytes=16384 shardc-opt %s --spmd-export-fx | FileCheck %s
// RUN: sed 's/^!e = f32/!e = f16/' %s | env SHARDC_THRESHOLDS=logits_bytes=4096 \
// RUN:   shardc-opt --spmd-export-fx | FileCheck %s --check-prefix=HALF

// Two chunks of three matmuls each. The backward pass only scales their sums.
// CHECK:         "saved": [
// CHECK-NOT:     128], "argument"
// CHECK:         "forward": [
// CHECK-COUNT-6: mm{{_?}}", [
// CHECK-NOT:     mm{{_?}}", [
// CHECK:         "backward": [
// CHECK-NOT:     mm{{_?}}", [

// In f16 the gradient needs its scale from the start, so the head stays whole.
// HALF:         "forward": [
// HALF-COUNT-1: "torch.mm"
// HALF-NOT:     "torch.mm"
// HALF:         "backward": [
// HALF-COUNT-2: "torch.mm"

!e = f32
!h = tensor<64x8x!e>
!w = tensor<128x8x!e>
!logits = tensor<64x128x!e>
!s = tensor<f32>
func.func @main(%h: !h, %w: !w, %t: tensor<64xi64>, %g: !s {spmd.backward})
    -> (!s, !h {spmd.backward}, !w {spmd.backward}) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!h, !w) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %t : (!logits, tensor<64xi64>) -> (!s, tensor<64xf32>)
  %scaled = spmd.mul %loss, %g : (!s, !s) -> !s
  %dh, %dw = spmd.gradient %scaled wrt %h, %w : (!s, !h, !w) -> (!h, !w)
  return %loss, %dh, %dw : !s, !h, !w
}
