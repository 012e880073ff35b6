// RUN: shardc-opt %s --spmd-grad --spmd-simplify | FileCheck %s

!s = tensor<f32>
!i = tensor<i32>

// x * w^3 has the slopes w^3 = 8 and 3 x w^2 = 60.
// CHECK-LABEL: @loop
// CHECK-DAG: %[[DX:.*]] = spmd.constant dense<8.0
// CHECK-DAG: %[[DW:.*]] = spmd.constant dense<6.0{{0*}}e+01>
// CHECK: return %[[DX]], %[[DW]]
func.func @loop() -> (!s, !s) {
  %x = spmd.constant dense<5.0> : !s
  %w = spmd.constant dense<2.0> : !s
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %three = spmd.constant dense<3> : !i
  %r:2 = spmd.while (%zero, %x) {
  ^bb0(%i: !i, %y: !s):
    %more = spmd.compare "lt" %i, %three : (!i, !i) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%i: !i, %y: !s):
    %next = spmd.add %i, %one : (!i, !i) -> !i
    %z = spmd.mul %y, %w : (!s, !s) -> !s
    spmd.yield %next, %z : !i, !s
  } : (!i, !s) -> (!i, !s)
  %g:2 = spmd.gradient %r#1 wrt %x, %w : (!s, !s, !s) -> (!s, !s)
  return %g#0, %g#1 : !s, !s
}

// CHECK-LABEL: @branch
// CHECK: spmd.case %arg1
// CHECK: %[[COS:.*]] = spmd.cos %arg0
// CHECK-NEXT: spmd.yield %[[COS]]
// CHECK: %[[ZERO:.*]] = spmd.constant dense<0.0
// CHECK-NEXT: spmd.yield %[[ZERO]]
func.func @branch(%x: !s, %which: !i, %other: !s) -> !s {
  %loss = spmd.case %which {
    %y = spmd.sin %x : (!s) -> !s
    spmd.yield %y : !s
  }, {
    spmd.yield %other : !s
  } : (!i) -> !s
  %g = spmd.gradient %loss wrt %x : (!s, !s) -> !s
  return %g : !s
}
