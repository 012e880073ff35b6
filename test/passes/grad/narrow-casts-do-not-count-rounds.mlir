// RUN: shardc-opt %s --spmd-grad --verify-diagnostics

// The bound is 258 as an i8, which is 2. Unrolling 258 rounds would give a wrong gradient.
!f = tensor<f32>
!i = tensor<i8>
func.func @main(%x: !f) -> !f {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %wide = spmd.constant dense<258> : tensor<i32>
  %end = spmd.cast %wide : (tensor<i32>) -> !i
  // expected-error @+1 {{needs a fixed number of rounds}}
  %r:2 = spmd.while (%zero, %x) {
  ^test(%i: !i, %y: !f):
    %more = spmd.compare "lt" %i, %end : (!i, !i) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^round(%i: !i, %y: !f):
    %next = spmd.add %i, %one : (!i, !i) -> !i
    %twice = spmd.add %y, %y : (!f, !f) -> !f
    spmd.yield %next, %twice : !i, !f
  } : (!i, !f) -> (!i, !f)
  %dx = spmd.gradient %r#1 wrt %x : (!f, !f) -> !f
  return %dx : !f
}
