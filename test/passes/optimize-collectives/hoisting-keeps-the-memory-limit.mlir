// Both gathered weights could leave the loop, but they do not fit side by side.
// RUN: shardc explain %s --memory-limit 2200K --json > %t.json
// RUN: %python -c "import json; plan = json.load(open('%t.json')); assert plan['argument_bytes'] + plan['temporary_bytes'] <= 2200 << 10"

spmd.mesh <["x"=4]>
!w = tensor<512x512xf32>
!x = tensor<8x512xf32>
!i = tensor<i32>
#rows = #spmd.sharding<[{"x"}, {}]>
func.func @main(%x: !x, %v: !w {spmd.sharding = #rows}, %w: !w {spmd.sharding = #rows}) -> !x {
  %zero = spmd.constant dense<0> : !i
  %one = spmd.constant dense<1> : !i
  %end = spmd.constant dense<4> : !i
  %r:2 = spmd.while (%zero, %x) {
  ^bb0(%i: !i, %h: !x):
    %more = spmd.compare "lt" %i, %end : (!i, !i) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%i: !i, %h: !x):
    %a = spmd.tanh %v sharded <[{"x"}, {}]> : (!w) -> !w
    %b = spmd.constraint %a sharded <[{}, {}]> : (!w) -> !w
    %c = spmd.einsum "ab,bc->ac" %h, %b sharded <[{}, {}]> : (!x, !w) -> !x
    %d = spmd.tanh %w sharded <[{"x"}, {}]> : (!w) -> !w
    %e = spmd.constraint %d sharded <[{}, {}]> : (!w) -> !w
    %f = spmd.einsum "ab,bc->ac" %c, %e sharded <[{}, {}]> : (!x, !w) -> !x
    %next = spmd.add %i, %one : (!i, !i) -> !i
    spmd.yield %next, %f : !i, !x
  } : (!i, !x) -> (!i, !x)
  return %r#1 : !x
}
