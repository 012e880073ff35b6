// RUN: shardc-opt %s --spmd-grad --spmd-simplify | FileCheck %s

!s = tensor<f32>

func.func private @slope(%x: !s, %y: !s) -> !s {
  %loss = spmd.mul %x, %y : (!s, !s) -> !s
  %g = spmd.gradient %loss wrt %x : (!s, !s) -> !s
  return %g : !s
}

// The slope in x is y, not 2 y, although both are the same value here.
// CHECK: @main
// CHECK-NEXT: return %arg0
func.func @main(%x: !s) -> !s {
  %g = call @slope(%x, %x) : (!s, !s) -> !s
  return %g : !s
}
