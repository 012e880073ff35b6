// RUN: shardc-opt %s --spmd-lower-to-runtime | FileCheck %s

!rows = tensor<1x?xf32, #spmd.extent<[2{"x"}, 7{"y"}]>>
!flat = tensor<?xf32, #spmd.extent<[14{"x", "y"}]>>

module attributes {spmd.stage = "partitioned"} {
  spmd.mesh <["x"=2, "y"=2]>

  // CHECK: llvm.call @shardc_rt_kernel
  // CHECK-NOT: llvm.call @shardc_rt_kernel
  func.func @main(%x: !rows, %y: !flat) -> !flat {
    %square = spmd.mul %x, %x : (!rows, !rows) -> !rows
    %flat = spmd.reshape %square : (!rows) -> !flat
    %r = spmd.add %flat, %y : (!flat, !flat) -> !flat
    return %r : !flat
  }
}
