// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!t = tensor<4xf32>

// CHECK-LABEL: @exact
// CHECK-NEXT: return %arg0
func.func @exact(%x: !t) -> !t {
  %zero = spmd.constant dense<0.0> : !t
  %one = spmd.constant dense<1.0> : !t
  %lowest = spmd.constant dense<0xFF800000> : !t
  %a = spmd.add %zero, %x : (!t, !t) -> !t
  %b = spmd.div %a, %one : (!t, !t) -> !t
  %c = spmd.max %lowest, %b : (!t, !t) -> !t
  %d = spmd.neg %c : (!t) -> !t
  %e = spmd.neg %d : (!t) -> !t
  return %e : !t
}

// CHECK-LABEL: @nan_times_zero
// CHECK: spmd.mul
func.func @nan_times_zero(%x: !t) -> !t {
  %zero = spmd.constant dense<0.0> : !t
  %y = spmd.mul %x, %zero : (!t, !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @casts
// CHECK-NEXT: %[[NARROW:.*]] = spmd.cast %arg0
// CHECK-NEXT: %[[WIDE:.*]] = spmd.cast %[[NARROW]]
// CHECK-NEXT: return %[[WIDE]], %[[NARROW]]
func.func @casts(%x: !t) -> (!t, tensor<4xbf16>) {
  %narrow = spmd.cast %x : (!t) -> tensor<4xbf16>
  %wide = spmd.cast %narrow : (tensor<4xbf16>) -> !t
  %again = spmd.cast %wide : (!t) -> tensor<4xbf16>
  return %wide, %again : !t, tensor<4xbf16>
}
