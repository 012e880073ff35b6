// RUN: shardc compile %s --target cuda -o %t.o
// RUN: strings %t.o | FileCheck %s --implicit-check-not=.extern

!x = tensor<4096x4096xbf16>
!wide = tensor<4096x4096xf32>
!rows = tensor<4096x1xf32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK: .target sm_80
  // CHECK: .entry kernel0
  // CHECK: ld.global.v4.b32
  // CHECK: shfl.sync.bfly
  // CHECK: st.global.v4.b32
  func.func @main(%x: !x) -> !x {
    %wide = spmd.cast %x : (!x) -> !wide
    %e = spmd.exp %wide : (!wide) -> !wide
    %sum = spmd.reduce "sum" %e dims [1] : (!wide) -> !rows
    %share = spmd.div %e, %sum : (!wide, !rows) -> !wide
    %r = spmd.cast %share : (!wide) -> !x
    return %r : !x
  }
}
