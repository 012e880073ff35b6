// RUN: shardc-opt %s --spmd-fuse | FileCheck %s --implicit-check-not=spmd.kernel

!x = tensor<256x256xf32>
!rows = tensor<256x1xf32>
!columns = tensor<256xf32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @rows
  // CHECK: spmd.kernel(%arg0) aligned [0]
  // CHECK-COUNT-2: spmd.reduce
  // CHECK: spmd.yield %{{[0-9]+}} : tensor<256x256xf32>
  func.func @rows(%x: !x) -> !x {
    %sum = spmd.reduce "sum" %x dims [1] : (!x) -> !rows
    %centred = spmd.sub %x, %sum : (!x, !rows) -> !x
    %square = spmd.mul %centred, %centred : (!x, !x) -> !x
    %spread = spmd.reduce "sum" %square dims [1] : (!x) -> !rows
    %scale = spmd.rsqrt %spread : (!rows) -> !rows
    %y = spmd.mul %centred, %scale : (!x, !rows) -> !x
    return %y : !x
  }

  // A column's total is known only after all rows, so its user needs a loop nest of its own.
  // CHECK-LABEL: @columns
  // CHECK: %[[SUM:.*]] = spmd.kernel(%arg0) {
  // CHECK: spmd.kernel(%arg0, %[[SUM]]) aligned [0]
  func.func @columns(%x: !x) -> !x {
    %sum = spmd.reduce "sum" %x dims [0] : (!x) -> !columns
    %y = spmd.sub %x, %sum : (!x, !columns) -> !x
    return %y : !x
  }
}
