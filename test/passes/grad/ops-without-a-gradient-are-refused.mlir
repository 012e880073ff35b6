// RUN: shardc-opt %s --spmd-grad --split-input-file --verify-diagnostics

!s = tensor<f32>
func.func @main(%x: !s, %limit: !s) -> !s {
  // expected-error @below {{needs a fixed number of rounds}}
  %loss = spmd.while (%x) {
  ^bb0(%y: !s):
    %more = spmd.compare "lt" %y, %limit : (!s, !s) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%y: !s):
    %twice = spmd.add %y, %y : (!s, !s) -> !s
    spmd.yield %twice : !s
  } : (!s) -> !s
  %g = spmd.gradient %loss wrt %x : (!s, !s) -> !s
  return %g : !s
}

// -----

!v = tensor<4xf32>
!s = tensor<f32>
func.func @main(%logits: !v, %target: tensor<i32>, %lse: !s, %dy: !s) -> !v {
  // expected-error @below {{'spmd.cross_entropy_backward' lies between a gradient's inputs and its}}
  %dx = spmd.cross_entropy_backward "sum" %logits, %target, %lse, %dy
      : (!v, tensor<i32>, !s, !s) -> !v
  %loss = spmd.reduce "max" %dx dims [0] : (!v) -> !s
  %g = spmd.gradient %loss wrt %logits : (!s, !v) -> !v
  return %g : !v
}
