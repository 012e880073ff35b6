// RUN: shardc-opt %s --spmd-grad --verify-diagnostics

// The counter goes 100, -56, 44, ..., so unrolling two rounds would give a wrong gradient.
!f = tensor<f32>
!i = tensor<i8>
func.func @main(%x: !f) -> !f {
  %zero = spmd.constant dense<0> : !i
  %step = spmd.constant dense<100> : !i
  %end = spmd.constant dense<110> : !i
  // expected-error @+1 {{needs a fixed number of rounds}}
  %r:2 = spmd.while (%zero, %x) {
  ^test(%i: !i, %y: !f):
    %more = spmd.compare "lt" %i, %end : (!i, !i) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^round(%i: !i, %y: !f):
    %next = spmd.add %i, %step : (!i, !i) -> !i
    %twice = spmd.add %y, %y : (!f, !f) -> !f
    spmd.yield %next, %twice : !i, !f
  } : (!i, !f) -> (!i, !f)
  %dx = spmd.gradient %r#1 wrt %x : (!f, !f) -> !f
  return %dx : !f
}
