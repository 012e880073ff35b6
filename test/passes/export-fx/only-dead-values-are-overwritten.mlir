// RUN: shardc-opt %s --spmd-export-fx | FileCheck %s

// An argument is kept, and so is a value with a later reader, or one that the same call multiplies.
// CHECK: ".exp", ["%0"]
// CHECK: ".sin",
// CHECK: ".mul_",
// CHECK: ".addmm",
// CHECK: ".cos_",

!x = tensor<8x8xf32>
func.func @main(%x: !x, %w: !x) -> !x {
  %e = spmd.exp %x : (!x) -> !x
  %s = spmd.sin %e : (!x) -> !x
  %p = spmd.mul %s, %e : (!x, !x) -> !x
  %m = spmd.einsum "ab,bc->ac" %p, %w : (!x, !x) -> !x
  %a = spmd.add %p, %m : (!x, !x) -> !x
  %c = spmd.cos %a : (!x) -> !x
  return %c : !x
}
