// RUN: shardc-opt %s --spmd-fuse | FileCheck %s

!x = tensor<256x256xf32>
!row = tensor<256xf32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @activation
  // CHECK: spmd.sigmoid
  // CHECK: spmd.yield %{{[0-9]+}} : tensor<256x256xf32>
  // CHECK: spmd.matmul
  // CHECK: spmd.sigmoid
  func.func @activation(%x: !x) -> !x {
    %s = spmd.sigmoid %x : (!x) -> !x
    %silu = spmd.mul %x, %s : (!x, !x) -> !x
    %dy = spmd.matmul "mk,kn->mn" %silu, %x : (!x, !x) -> !x
    %dx = spmd.mul %dy, %s : (!x, !x) -> !x
    return %dx : !x
  }

  // Computing it again would read twice as much as loading it.
  // CHECK-LABEL: @sum_of_two
  // CHECK: spmd.add
  // CHECK-NOT: spmd.add
  // CHECK: return
  func.func @sum_of_two(%x: !x, %y: !x) -> !x {
    %s = spmd.add %x, %y : (!x, !x) -> !x
    %e = spmd.exp %s : (!x) -> !x
    %h = spmd.matmul "mk,kn->mn" %e, %x : (!x, !x) -> !x
    %r = spmd.mul %h, %s : (!x, !x) -> !x
    return %r : !x
  }

  // In the product's kernel each cosine would be computed for every row.
  // CHECK-LABEL: @broadcast
  // CHECK: spmd.cos
  // CHECK-NEXT: spmd.yield
  func.func @broadcast(%x: !x, %angle: !row) -> !x {
    %c = spmd.cos %angle : (!row) -> !row
    %r = spmd.mul %x, %c : (!x, !row) -> !x
    return %r : !x
  }
}
