// RUN: shardc-opt %s --spmd-grad --spmd-simplify | FileCheck %s

!s = tensor<f32>

// CHECK: %[[ZERO:.*]] = spmd.constant dense<0.0
// CHECK-NEXT: return %arg1, %[[ZERO]], %[[ZERO]]
func.func @main(%x: !s, %y: !s, %z: !s) -> (!s, !s, !s) {
  %fixed = spmd.stop_gradient %y : (!s) -> !s
  %loss = spmd.mul %x, %fixed : (!s, !s) -> !s
  %g:3 = spmd.gradient %loss wrt %x, %y, %z : (!s, !s, !s, !s) -> (!s, !s, !s)
  return %g#0, %g#1, %g#2 : !s, !s, !s
}
