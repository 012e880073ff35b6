// RUN: shardc-opt %s --spmd-fuse | FileCheck %s

!x = tensor<256x256xf32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK: %[[A:.*]] = spmd.kernel(%arg0, %arg1)
  // CHECK: %[[H:.*]] = spmd.matmul "mk,kn->mn" %[[A]], %arg1
  // CHECK: spmd.kernel(%[[A]], %[[H]])
  func.func @main(%x: !x, %w: !x) -> !x {
    %a = spmd.add %x, %w : (!x, !x) -> !x
    %h = spmd.matmul "mk,kn->mn" %a, %w : (!x, !x) -> !x
    %r = spmd.mul %a, %h : (!x, !x) -> !x
    return %r : !x
  }
}
