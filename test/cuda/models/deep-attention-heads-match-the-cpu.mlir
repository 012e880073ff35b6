// RUN: %check-cuda %s
// No tile of these heads fits in shared memory.
!x = tensor<2x18x1500xbf16>
!lse = tensor<2x18xf32>

func.func @main(%q: !x, %k: !x, %v: !x) -> (!x, !x, !x, !x) {
  %0:2 = spmd.attention "hsd,htd,hte->hse" %q, %k, %v scale 30.0 : (!x, !x, !x) -> (!x, !lse)
  %1:3 = spmd.attention_backward "hsd,htd,hte->hse" %q, %k, %v, %0#0, %0#1, %q scale 30.0
      : (!x, !x, !x, !x, !lse, !x) -> (!x, !x, !x)
  return %0#0, %1#0, %1#1, %1#2 : !x, !x, !x, !x
}
