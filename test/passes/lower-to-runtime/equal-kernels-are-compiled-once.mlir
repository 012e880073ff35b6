// RUN: shardc-opt %s --spmd-lower-to-runtime | FileCheck %s --implicit-check-not=@kernel2

!x = tensor<64x64xf32>
!s = tensor<f32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK: llvm.func @entry0
  // CHECK-COUNT-3: llvm.call @shardc_rt_kernel
  // CHECK: llvm.func @kernel0
  // CHECK: llvm.fmul {{.*}} : vector<16xf32>
  // CHECK: llvm.func @kernel1
  func.func @main(%x: !x) -> !x {
    %two = spmd.constant dense<2.0> : !s
    %three = spmd.constant dense<3.0> : !s
    %a = spmd.mul %x, %two : (!x, !s) -> !x
    %b = spmd.softmax %a dim 1 : (!x) -> !x
    %c = spmd.mul %b, %two : (!x, !s) -> !x
    %d = spmd.softmax %c dim 1 : (!x) -> !x
    %e = spmd.mul %d, %three : (!x, !s) -> !x
    return %e : !x
  }
}
