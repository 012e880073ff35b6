// RUN: shardc-opt %s --spmd-fuse | FileCheck %s --implicit-check-not=spmd.kernel

!flat = tensor<128x512xf32>
!q = tensor<128x8x64xf32>
!half = tensor<128x8x32xf32>
!table = tensor<128x1x64xf32>
!heads = tensor<8x128x64xf32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK: spmd.kernel(%arg0, %arg1, %arg2) {
  func.func @main(%flat: !flat, %cos: !table, %sin: !table) -> !heads {
    %q = spmd.reshape %flat : (!flat) -> !q
    %low = spmd.slice %q start [0, 0, 0] : (!q) -> !half
    %high = spmd.slice %q start [0, 0, 32] : (!q) -> !half
    %minus = spmd.neg %high : (!half) -> !half
    %turned = spmd.concatenate %minus, %low dim 2 : (!half, !half) -> !q
    %a = spmd.mul %q, %cos : (!q, !table) -> !q
    %b = spmd.mul %turned, %sin : (!q, !table) -> !q
    %sum = spmd.add %a, %b : (!q, !q) -> !q
    %r = spmd.transpose %sum dims [1, 0, 2] : (!q) -> !heads
    return %r : !heads
  }
}
