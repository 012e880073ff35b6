// RUN: %check-cuda %s
spmd.mesh <["x"=2]>

!h = tensor<3x6xf32>
!w = tensor<6x6xf32>
!count = tensor<i32>

func.func @main(%start: !h, %w: !w {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) -> !h {
  %zero = spmd.constant dense<0> : !count
  %one = spmd.constant dense<1> : !count
  %end = spmd.constant dense<4> : !count
  %0:2 = spmd.while (%zero, %start) {
  ^bb0(%i: !count, %h: !h):
    %more = spmd.compare "lt" %i, %end : (!count, !count) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%i: !count, %h: !h):
    %next = spmd.add %i, %one : (!count, !count) -> !count
    %product = spmd.einsum "mk,kn->mn" %h, %w sharded <[{}, {}], sum{"x"}> : (!h, !w) -> !h
    %tanh = spmd.tanh %product : (!h) -> !h
    spmd.yield %next, %tanh : !count, !h
  } : (!count, !h) -> (!count, !h)
  return %0#1 : !h
}
