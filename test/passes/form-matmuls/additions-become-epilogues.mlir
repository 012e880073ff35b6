// RUN: shardc-opt %s --spmd-form-matmuls | FileCheck %s

!x = tensor<8x8xf32>
!bias = tensor<8xf32>
!column = tensor<8x1xf32>
!ids = tensor<8xi32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @bias
  // CHECK-NEXT: spmd.matmul "mk,kn->mn" %arg0, %arg0 plus "bias" %arg1
  // CHECK-NEXT: return
  func.func @bias(%x: !x, %b: !bias) -> !x {
    %h = spmd.einsum "mk,kn->mn" %x, %x : (!x, !x) -> !x
    %y = spmd.add %b, %h : (!bias, !x) -> !x
    return %y : !x
  }

  // CHECK-LABEL: @column_is_no_bias
  // CHECK-NOT: plus
  // CHECK: spmd.add
  func.func @column_is_no_bias(%x: !x, %c: !column) -> !x {
    %h = spmd.einsum "mk,kn->mn" %x, %x : (!x, !x) -> !x
    %y = spmd.add %h, %c : (!x, !column) -> !x
    return %y : !x
  }

  // CHECK-LABEL: @sum_of_products
  // CHECK-NEXT: %[[A:.*]] = spmd.matmul "mk,kn->mn" %arg0, %arg1 :
  // CHECK-NEXT: spmd.matmul "mk,nk->mn" %arg0, %arg1 plus "full" %[[A]]
  func.func @sum_of_products(%x: !x, %w: !x) -> !x {
    %a = spmd.einsum "mk,kn->mn" %x, %w : (!x, !x) -> !x
    %b = spmd.einsum "mk,nk->mn" %x, %w : (!x, !x) -> !x
    %y = spmd.add %a, %b : (!x, !x) -> !x
    return %y : !x
  }

  // CHECK-LABEL: @product_with_another_user
  // CHECK-NOT: plus
  // CHECK: spmd.add
  func.func @product_with_another_user(%x: !x) -> (!x, !x) {
    %h = spmd.einsum "mk,kn->mn" %x, %x : (!x, !x) -> !x
    %y = spmd.add %h, %x : (!x, !x) -> !x
    return %h, %y : !x, !x
  }

  // CHECK-LABEL: @tied_table
  // CHECK-NEXT: %[[HEAD:.*]] = spmd.matmul "tv,td->vd" %arg0, %arg0 :
  // CHECK-NEXT: spmd.embedding_backward %arg0, %arg1 plus %[[HEAD]]
  func.func @tied_table(%x: !x, %ids: !ids) -> !x {
    %lookup = spmd.embedding_backward %x, %ids : (!x, !ids) -> !x
    %head = spmd.einsum "tv,td->vd" %x, %x : (!x, !x) -> !x
    %y = spmd.add %lookup, %head : (!x, !x) -> !x
    return %y : !x
  }
}
