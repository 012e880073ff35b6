// RUN: shardc-opt %s --spmd-simplify | FileCheck %s --implicit-check-not=spmd.gather

!i = tensor<i32>
!index = tensor<1xi32>
!row = tensor<1x2xi32>
!stack = tensor<3x2xi32>

// CHECK-LABEL: @equal_rows
// CHECK: [[ONE:%.+]] = spmd.constant dense<1>
// CHECK: [[ROW:%.+]] = spmd.broadcast [[ONE]]
// CHECK-NEXT: return [[ROW]]
func.func @equal_rows(%empty: !stack, %at: !index) -> !row {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %trips = spmd.constant dense<3> : !i
  %loop:2 = spmd.while(%zero, %empty) {
  ^bb0(%i: !i, %stack: !stack):
    %goes_on = spmd.compare "lt" %i, %trips : (!i, !i) -> tensor<i1>
    spmd.yield %goes_on : tensor<i1>
  } do {
  ^bb0(%i: !i, %stack: !stack):
    %row = spmd.broadcast %one : (!i) -> !row
    %place = spmd.reshape %i : (!i) -> !index
    %more = spmd.scatter "set" "mb,a->ab" %stack, %row, %place : (!stack, !row, !index) -> !stack
    %next = spmd.add %i, %one : (!i, !i) -> !i
    spmd.yield %next, %more : !i, !stack
  } : (!i, !stack) -> (!i, !stack)
  %r = spmd.gather "mb,a->ab" %loop#1, %at {out_of_range = "clamp"} : (!stack, !index) -> !row
  return %r : !row
}

// CHECK-LABEL: @rows_differ
// CHECK: spmd.gather
func.func @rows_differ(%empty: !stack, %at: !index) -> !row {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %trips = spmd.constant dense<3> : !i
  %loop:2 = spmd.while(%zero, %empty) {
  ^bb0(%i: !i, %stack: !stack):
    %goes_on = spmd.compare "lt" %i, %trips : (!i, !i) -> tensor<i1>
    spmd.yield %goes_on : tensor<i1>
  } do {
  ^bb0(%i: !i, %stack: !stack):
    %row = spmd.broadcast %i : (!i) -> !row
    %place = spmd.reshape %i : (!i) -> !index
    %more = spmd.scatter "set" "mb,a->ab" %stack, %row, %place : (!stack, !row, !index) -> !stack
    %next = spmd.add %i, %one : (!i, !i) -> !i
    spmd.yield %next, %more : !i, !stack
  } : (!i, !stack) -> (!i, !stack)
  %r = spmd.gather "mb,a->ab" %loop#1, %at {out_of_range = "clamp"} : (!stack, !index) -> !row
  return %r : !row
}

// CHECK-LABEL: @a_row_is_not_written
// CHECK: spmd.gather
func.func @a_row_is_not_written(%empty: !stack, %at: !index) -> !row {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %trips = spmd.constant dense<2> : !i
  %loop:2 = spmd.while(%zero, %empty) {
  ^bb0(%i: !i, %stack: !stack):
    %goes_on = spmd.compare "lt" %i, %trips : (!i, !i) -> tensor<i1>
    spmd.yield %goes_on : tensor<i1>
  } do {
  ^bb0(%i: !i, %stack: !stack):
    %row = spmd.broadcast %one : (!i) -> !row
    %place = spmd.reshape %i : (!i) -> !index
    %more = spmd.scatter "set" "mb,a->ab" %stack, %row, %place : (!stack, !row, !index) -> !stack
    %next = spmd.add %i, %one : (!i, !i) -> !i
    spmd.yield %next, %more : !i, !stack
  } : (!i, !stack) -> (!i, !stack)
  %r = spmd.gather "mb,a->ab" %loop#1, %at {out_of_range = "clamp"} : (!stack, !index) -> !row
  return %r : !row
}
