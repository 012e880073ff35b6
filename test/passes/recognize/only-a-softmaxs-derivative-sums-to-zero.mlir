// RUN: shardc-opt %s --spmd-simplify --spmd-recognize | FileCheck %s

!x = tensor<4x8xf32>
!column = tensor<4x1xf32>

// This is how the maximum in a softmax passes its slope on, but %y need not add up to 1.
// CHECK: %[[SUM:.*]] = spmd.add
// CHECK: return %[[SUM]]
func.func @main(%logs: !x, %g: !x, %max: !column) -> !x {
  %y = spmd.exp %logs : (!x) -> !x
  %dx = spmd.softmax_backward %y, %g dim 1 : (!x, !x) -> !x
  %is_max = spmd.compare "eq" %y, %max : (!x, !column) -> tensor<4x8xi1>
  %places = spmd.cast %is_max : (tensor<4x8xi1>) -> !x
  %count = spmd.reduce "sum" %places dims [1] : (!x) -> !column
  %total = spmd.reduce "sum" %dx dims [1] : (!x) -> !column
  %share = spmd.div %total, %count : (!column, !column) -> !column
  %shift = spmd.mul %share, %places : (!column, !x) -> !x
  %r = spmd.add %dx, %shift : (!x, !x) -> !x
  return %r : !x
}
