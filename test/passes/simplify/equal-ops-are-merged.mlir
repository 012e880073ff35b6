// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!t = tensor<4x4xf32>

// CHECK-LABEL: @either_order
// CHECK-NEXT: %[[SUM:.*]] = spmd.add
// CHECK-NEXT: %[[EXP:.*]] = spmd.exp %[[SUM]]
// CHECK-NEXT: return %[[EXP]], %[[EXP]]
func.func @either_order(%x: !t, %y: !t) -> (!t, !t) {
  %a = spmd.add %x, %y : (!t, !t) -> !t
  %b = spmd.add %y, %x : (!t, !t) -> !t
  %c = spmd.exp %a : (!t) -> !t
  %d = spmd.exp %b : (!t) -> !t
  %unused = spmd.log %d : (!t) -> !t
  return %c, %d : !t, !t
}

// CHECK-LABEL: @unequal
// CHECK-COUNT-2: spmd.sub
// CHECK-COUNT-2: spmd.softmax
// CHECK-COUNT-2: spmd.compare
func.func @unequal(%x: !t, %y: !t) -> (!t, !t, tensor<4x4xi1>, tensor<4x4xi1>) {
  %a = spmd.sub %x, %y : (!t, !t) -> !t
  %b = spmd.sub %y, %x : (!t, !t) -> !t
  %c = spmd.softmax %a dim 0 : (!t) -> !t
  %d = spmd.softmax %a dim 1 : (!t) -> !t
  %e = spmd.compare "lt" %a, %b : (!t, !t) -> tensor<4x4xi1>
  %f = spmd.compare "gt" %a, %b : (!t, !t) -> tensor<4x4xi1>
  return %c, %d, %e, %f : !t, !t, tensor<4x4xi1>, tensor<4x4xi1>
}

// A branch may use an op from before it, but nothing may use an op of a branch.
// CHECK-LABEL: @branches
// CHECK-NEXT: %[[EXP:.*]] = spmd.exp
// CHECK-NEXT: spmd.case
// CHECK-NEXT: spmd.log %[[EXP]]
// CHECK: }
// CHECK-NEXT: spmd.log %[[EXP]]
func.func @branches(%x: !t, %i: tensor<i32>) -> (!t, !t) {
  %a = spmd.exp %x : (!t) -> !t
  %r = spmd.case %i {
    %b = spmd.exp %x : (!t) -> !t
    %c = spmd.log %b : (!t) -> !t
    spmd.yield %c : !t
  } : (tensor<i32>) -> !t
  %d = spmd.log %a : (!t) -> !t
  return %r, %d : !t, !t
}
