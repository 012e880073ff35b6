// RUN: shardc-opt %s --spmd-fuse | FileCheck %s --implicit-check-not=spmd.kernel

!w = tensor<256x256xf32>
!s = tensor<f32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK: %[[R:.*]]:3 = spmd.kernel(%arg1, %arg3, %arg2, %arg0, %arg4) aligned [0, 1, 2, 3]
  // CHECK: return %[[R]]#2, %[[R]]#0, %[[R]]#1
  func.func @main(%w: !w, %m: !w, %v: !w, %g: !w, %rate: !s) -> (!w, !w, !w) {
    %m1 = spmd.add %m, %g : (!w, !w) -> !w
    %gg = spmd.mul %g, %g : (!w, !w) -> !w
    %v1 = spmd.add %v, %gg : (!w, !w) -> !w
    %root = spmd.sqrt %v1 : (!w) -> !w
    %step = spmd.div %m1, %root : (!w, !w) -> !w
    %next = spmd.sub %w, %step : (!w, !w) -> !w
    %w1 = spmd.mul %next, %rate : (!w, !s) -> !w
    return %w1, %m1, %v1 : !w, !w, !w
  }
}
