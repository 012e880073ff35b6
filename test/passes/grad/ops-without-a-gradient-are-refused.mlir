// RUN: shardc-opt %s --spmd-grad --split-input-file --verify-diagnostics

!s = tensor<f32>
func.func @main(%x: !s, %limit: !s) -> !s {
  // expected-error @below {{a loop cannot be differentiated}}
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
func.func @main(%logits: !v, %target: tensor<i32>, %w: !v) -> !v {
  // expected-error @below {{has no gradient with respect to its class weights}}
  %loss, %lse = spmd.cross_entropy "sum" %logits, %target weights %w
      : (!v, tensor<i32>, !v) -> (tensor<f32>, tensor<f32>)
  %g = spmd.gradient %loss wrt %w : (tensor<f32>, !v) -> !v
  return %g : !v
}
