// RUN: shardc-opt %s --spmd-print-rules | FileCheck %s

!x = tensor<8x6xf32>
func.func @main(%x: !x, %w: tensor<6x4xf32>, %row: tensor<1x6xf32>, %flat: tensor<48xf32>,
                %square: tensor<6x6xf32>, %s: tensor<f32>) {
  // CHECK: "no_rule"{{.*}}spmd.rule = "__->__"
  %0 = spmd.custom "no_rule"(%x) : (!x) -> !x
  // CHECK: "not_said_to_sum"{{.*}}spmd.rule = "a_,_b->ab"
  %1 = spmd.custom "not_said_to_sum"(%x, %w) rule "mk,kn->mn" : (!x, tensor<6x4xf32>) -> tensor<8x4xf32>
  // CHECK: "sums"{{.*}}spmd.rule = "ab,bc->ac"
  %2 = spmd.custom "sums"(%x, %w) rule "mk, kn -> mn sum" : (!x, tensor<6x4xf32>) -> tensor<8x4xf32>
  // CHECK: "as_printed"{{.*}}spmd.rule = "ab,bc->ac linear(0|1)"
  %3 = spmd.custom "as_printed"(%x, %w) rule "ab,bc->ac linear(0|1)" : (!x, tensor<6x4xf32>) -> tensor<8x4xf32>
  // CHECK: "to_scalar"{{.*}}spmd.rule = "ab,-> max"
  %4 = spmd.custom "to_scalar"(%x, %s) rule "..., -> max" : (!x, tensor<f32>) -> tensor<f32>
  // CHECK: "broadcasts"{{.*}}spmd.rule = "ab,_b->ab"
  %5 = spmd.custom "broadcasts"(%x, %row) rule "...,...->..." : (!x, tensor<1x6xf32>) -> !x
  // CHECK: "kept_whole"{{.*}}spmd.rule = "a_->a_"
  %6 = spmd.custom "kept_whole"(%x) rule "...d->...d whole(d)" : (!x) -> !x
  // CHECK: "in_no_operand"{{.*}}spmd.rule = "a_->a_"
  %7 = spmd.custom "in_no_operand"(%x) rule "ab->ac" : (!x) -> !x
  // CHECK: "diagonal"{{.*}}spmd.rule = "__->_"
  %8 = spmd.custom "diagonal"(%square) rule "ii->i" : (tensor<6x6xf32>) -> tensor<6xf32>
  // CHECK: "flattens"{{.*}}spmd.rule = "ab->(ab)"
  %9 = spmd.custom "flattens"(%x) rule "ij->(ij)" : (!x) -> tensor<48xf32>
  // CHECK: "groups"{{.*}}spmd.rule = "(a_)->(a_)"
  %10 = spmd.custom "groups"(%flat) rule "(g_)->(g_) g=4" : (tensor<48xf32>) -> tensor<48xf32>
  // CHECK: "one_result_lacks"{{.*}}spmd.rule = "a_->a_,a"
  %11:2 = spmd.custom "one_result_lacks"(%x) rule "ij->ij,i" : (!x) -> (!x, tensor<8xf32>)
  return
}
