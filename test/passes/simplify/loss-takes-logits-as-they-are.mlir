// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!logits = tensor<2x5x7xbf16>
!wide = tensor<2x5x7xf32>
!flat = tensor<10x7xf32>
!rows = tensor<10xf32>

// CHECK-NOT: spmd.cast
// CHECK: spmd.cross_entropy "none" %arg0,
// CHECK: %[[GRAD:.*]] = spmd.cross_entropy_backward "none" %arg0,
// CHECK-NEXT: return %{{.*}}, %[[GRAD]]
func.func @main(%x: !logits, %targets: tensor<10xi64>, %g: !rows) -> (!rows, !logits) {
  %wide = spmd.cast %x : (!logits) -> !wide
  %flat = spmd.reshape %wide : (!wide) -> !flat
  %loss, %lse = spmd.cross_entropy "none" %flat, %targets : (!flat, tensor<10xi64>) -> (!rows, !rows)
  %dflat = spmd.cross_entropy_backward "none" %flat, %targets, %lse, %g
      : (!flat, tensor<10xi64>, !rows, !rows) -> !flat
  %dwide = spmd.reshape %dflat : (!flat) -> !wide
  %dx = spmd.cast %dwide : (!wide) -> !logits
  return %loss, %dx : !rows, !logits
}
