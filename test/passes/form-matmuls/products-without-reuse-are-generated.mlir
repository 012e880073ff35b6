// RUN: shardc-opt %s --spmd-form-matmuls | FileCheck %s --implicit-check-not=spmd.matmul

!x = tensor<8x16xbf16>
!rows = tensor<8xbf16>
!columns = tensor<16xbf16>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @dot_per_row
  // CHECK: %[[P:.*]] = spmd.mul {{.*}} -> tensor<8x16xf32>
  // CHECK: %[[S:.*]] = spmd.reduce "sum" %[[P]] dims [1]
  // CHECK: spmd.cast %[[S]] {{.*}} -> tensor<8xbf16>
  func.func @dot_per_row(%x: !x, %y: !x) -> !rows {
    %r = spmd.einsum "bd,bd->b" %x, %y : (!x, !x) -> !rows
    return %r : !rows
  }

  // CHECK-LABEL: @outer
  // CHECK: spmd.mul {{.*}} (tensor<8x1xf32>, tensor<1x16xf32>)
  func.func @outer(%a: !rows, %b: !columns) -> !x {
    %r = spmd.einsum "b,d->bd" %a, %b : (!rows, !columns) -> !x
    return %r : !x
  }
}
