// RUN: shardc-opt %s --spmd-form-matmuls | FileCheck %s

!x = tensor<4x8x16xf32>
!y = tensor<4x8x32xf32>
!w = tensor<16x32xf32>
!z = tensor<8x4x32xf32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @weight_gradient
  // CHECK-NEXT: spmd.matmul "bsk,bsn->kn" %arg0, %arg1
  // CHECK-NEXT: return
  func.func @weight_gradient(%x: !x, %y: !y) -> !w {
    %w = spmd.einsum "bsk,bsn->kn" %x, %y : (!x, !y) -> !w
    return %w : !w
  }

  // No stride walks b and s in two orders at once.
  // CHECK-LABEL: @contracted_in_two_orders
  // CHECK-NEXT: %[[X:.*]] = spmd.transpose %arg0 dims [2, 1, 0]
  // CHECK-NEXT: spmd.matmul "ksb,sbn->kn" %[[X]], %arg1
  func.func @contracted_in_two_orders(%x: !x, %z: !z) -> !w {
    %w = spmd.einsum "bsk,sbn->kn" %x, %z : (!x, !z) -> !w
    return %w : !w
  }
}
