// RUN: shardc-opt %s --verify-diagnostics

!x = tensor<8x6xf32>
!w = tensor<6xf32>
func.func @main(%x: !x, %w: !w) {
  // expected-error @below {{the rule "ab,b" of scale needs an arrow between its operands and results}}
  %0 = spmd.custom "scale"(%x, %w) rule "ab,b" : (!x, !w) -> !x
  // expected-error @below {{has 1 operand, but the op has 2}}
  %1 = spmd.custom "scale"(%x, %w) rule "ab->ab" : (!x, !w) -> !x
  // expected-error @below {{has 2 results, but the op has 1}}
  %2 = spmd.custom "scale"(%x, %w) rule "ab,b->ab,a" : (!x, !w) -> !x
  // expected-error @below {{gives 3 dimensions to operand 0 (8 x 6 x f32)}}
  %3 = spmd.custom "scale"(%x, %w) rule "abc,b->ab" : (!x, !w) -> !x
  // expected-error @below {{has a of size 8 elsewhere, and as dimension 0 of operand 1 (6 x f32)}}
  %4 = spmd.custom "scale"(%x, %w) rule "ab,a->ab" : (!x, !w) -> !x
  // expected-error @below {{has the term "a1"}}
  %5 = spmd.custom "scale"(%x, %w) rule "a1,b->ab" : (!x, !w) -> !x
  // expected-error @below {{ends in "mean"}}
  %6 = spmd.custom "scale"(%x, %w) rule "ab,b->ab mean" : (!x, !w) -> !x
  // expected-error @below {{names z, which no tensor has}}
  %7 = spmd.custom "scale"(%x, %w) rule "ab,b->ab whole(z)" : (!x, !w) -> !x
  // expected-error @below {{names two ways to combine results}}
  %8 = spmd.custom "scale"(%x, %w) rule "ab,b->ab sum max" : (!x, !w) -> !x
  // expected-error @below {{is linear in operand 2, which the op lacks}}
  %9 = spmd.custom "scale"(%x, %w) rule "ab,b->ab linear(2)" : (!x, !w) -> !x
  // expected-error @below {{leaves the sizes within dimension 0 of operand 0 (8 x 6 x f32) open}}
  %10 = spmd.custom "scale"(%x, %w) rule "(pq)b,b->(pq)b" : (!x, !w) -> !x
  // expected-error @below {{has factors whose sizes do not make up dimension 0}}
  %11 = spmd.custom "scale"(%x, %w) rule "(pq)b,b->(pq)b p=3" : (!x, !w) -> !x
  return
}
