// RUN: shardc-opt %s --split-input-file --spmd-simplify | FileCheck %s

!s = tensor<f32>

// Merging the two exponentials would double the slope in the first.
// CHECK-LABEL: @inner_value
// CHECK-COUNT-2: spmd.exp
func.func @inner_value(%x: !s) -> !s {
  %a = spmd.exp %x : (!s) -> !s
  %b = spmd.exp %x : (!s) -> !s
  %loss = spmd.add %a, %b : (!s, !s) -> !s
  %g = spmd.gradient %loss wrt %a : (!s, !s) -> !s
  return %g : !s
}

// -----

!s = tensor<f32>

// CHECK-LABEL: @argument
// CHECK-NEXT: %[[EXP:.*]] = spmd.exp
// CHECK-NEXT: %[[FIXED:.*]] = spmd.stop_gradient %[[EXP]]
// CHECK-NEXT: spmd.add %[[EXP]], %[[FIXED]]
func.func @argument(%x: !s) -> !s {
  %a = spmd.exp %x : (!s) -> !s
  %b = spmd.exp %x : (!s) -> !s
  %fixed = spmd.stop_gradient %b : (!s) -> !s
  %loss = spmd.add %a, %fixed : (!s, !s) -> !s
  %g = spmd.gradient %loss wrt %x : (!s, !s) -> !s
  return %g : !s
}
