// RUN: shardc-opt %s --spmd-order-ops | FileCheck %s

!thin = tensor<256x4xf32>
!wide = tensor<256x256xf32>

module attributes {spmd.stage = "fused"} {
  // CHECK-LABEL: @one_at_a_time
  // CHECK-NEXT: %[[A:.*]] = spmd.matmul "mk,nk->mn" %arg0, %arg0
  // CHECK-NEXT: spmd.matmul "mk,kn->mn" %[[A]]
  // CHECK-NEXT: %[[B:.*]] = spmd.matmul "mk,nk->mn" %arg1, %arg1
  // CHECK-NEXT: spmd.matmul "mk,kn->mn" %[[B]]
  func.func @one_at_a_time(%x: !thin, %y: !thin) -> (!thin, !thin) {
    %a = spmd.matmul "mk,nk->mn" %x, %x : (!thin, !thin) -> !wide
    %b = spmd.matmul "mk,nk->mn" %y, %y : (!thin, !thin) -> !wide
    %c = spmd.matmul "mk,kn->mn" %a, %x : (!wide, !thin) -> !thin
    %d = spmd.matmul "mk,kn->mn" %b, %y : (!wide, !thin) -> !thin
    return %c, %d : !thin, !thin
  }

  // The update frees the gradient, but lifting it above the other reader would cost a copy.
  // CHECK-LABEL: @update_follows_readers
  // CHECK: spmd.matmul "mk,kn->mn" %arg1, %arg0
  // CHECK: spmd.matmul "mk,kn->mn" %{{.*}} plus "full" %arg0
  func.func @update_follows_readers(%w: !wide {spmd.name = "w"}, %x: !wide)
      -> (!wide {spmd.updates = 0}, !wide, !wide) {
    %g = spmd.softmax %x dim 1 : (!wide) -> !wide
    %early = spmd.log_softmax %g dim 1 : (!wide) -> !wide
    %dx = spmd.matmul "mk,kn->mn" %x, %w : (!wide, !wide) -> !wide
    %w1 = spmd.matmul "mk,kn->mn" %g, %x plus "full" %w : (!wide, !wide, !wide) -> !wide
    return %w1, %dx, %early : !wide, !wide, !wide
  }

  // CHECK-LABEL: @update_sinks_below_readers
  // CHECK-NEXT: spmd.log_softmax
  // CHECK-NEXT: spmd.softmax
  func.func @update_sinks_below_readers(%w: !wide {spmd.name = "w"})
      -> (!wide {spmd.updates = 0}, !wide) {
    %new = spmd.softmax %w dim 1 : (!wide) -> !wide
    %old = spmd.log_softmax %w dim 1 : (!wide) -> !wide
    return %new, %old : !wide, !wide
  }
}
