// RUN: shardc-opt %s --spmd-plan-memory | FileCheck %s

!x = tensor<16x16xf32>
!large = tensor<64x64xf32>

module attributes {spmd.stage = "fused"} {
  // CHECK-LABEL: @chain
  // CHECK-SAME: spmd.arena_bytes = 2048
  // CHECK-NEXT: spmd.matmul {{.*}}["arena", 0, 0]
  // CHECK-NEXT: spmd.softmax {{.*}}["arena", 0, 0]
  // CHECK-NEXT: spmd.matmul {{.*}}["arena", 0, 1024]
  // CHECK-NEXT: spmd.matmul {{.*}}["arena", 0, 0]
  // CHECK-NEXT: spmd.matmul {{.*}}["result", 0, 0]
  func.func @chain(%x: !x) -> !x {
    %a = spmd.matmul "mk,kn->mn" %x, %x : (!x, !x) -> !x
    %s = spmd.softmax %a dim 1 : (!x) -> !x
    %b = spmd.matmul "mk,kn->mn" %s, %x : (!x, !x) -> !x
    %c = spmd.matmul "mk,kn->mn" %b, %x : (!x, !x) -> !x
    %d = spmd.matmul "mk,kn->mn" %c, %x : (!x, !x) -> !x
    return %d : !x
  }

  // CHECK-LABEL: @borrows_a_result
  // CHECK-SAME: spmd.arena_bytes = 16384
  // CHECK-NEXT: spmd.matmul {{.*}}["result", 0, 0]
  // CHECK-NEXT: spmd.matmul {{.*}}["arena", 0, 0]
  // CHECK-NEXT: spmd.matmul {{.*}}["result", 0, 0]
  func.func @borrows_a_result(%x: !large) -> !large {
    %a = spmd.matmul "mk,kn->mn" %x, %x : (!large, !large) -> !large
    %b = spmd.matmul "mk,kn->mn" %a, %x : (!large, !large) -> !large
    %c = spmd.matmul "mk,kn->mn" %b, %x : (!large, !large) -> !large
    return %c : !large
  }
}
