// RUN: shardc-opt %s --spmd-fuse | FileCheck %s

!x = tensor<4096x1024xbf16>
!total = tensor<bf16>
!columns = tensor<1024xbf16>
!rows = tensor<4096xbf16>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @everything
  // CHECK: spmd.reduce "sum" {{.*}} dims [1, 2] : (tensor<512x8x1024xf32>) -> tensor<512x1x1xf32>
  // CHECK: spmd.kernel
  // CHECK: spmd.reduce "sum" {{.*}} dims [0] : (tensor<512x1x1xf32>)
  func.func @everything(%x: !x) -> !total {
    %r = spmd.reduce "sum" %x dims [0, 1] : (!x) -> !total
    return %r : !total
  }

  // CHECK-LABEL: @columns
  // CHECK: spmd.reduce "max" {{.*}} dims [1] : (tensor<32x128x1024xf32>)
  // CHECK: spmd.reduce "max" {{.*}} dims [0] : (tensor<32x1x1024xf32>)
  func.func @columns(%x: !x) -> !columns {
    %r = spmd.reduce "max" %x dims [0] : (!x) -> !columns
    return %r : !columns
  }

  // CHECK-LABEL: @enough_rows
  // CHECK: spmd.reduce
  // CHECK-NOT: spmd.reduce
  func.func @enough_rows(%x: !x) -> !rows {
    %r = spmd.reduce "sum" %x dims [1] : (!x) -> !rows
    return %r : !rows
  }
}
