// Each kind of collective, and then a loop with an all-reduce that rank i of x leaves after i trips.
!whole = tensor<16x6xf32>
!own = tensor<4x6xf32>
!count = tensor<i64>
spmd.mesh <["x"=2, "y"=2]>
func.func @main(%a: !whole) -> !whole {
  %b = spmd.manual (%a) from <[{"x", "y"}, {}]> over <{"x", "y"}> {
  ^bb0(%own: !own):
    %0 = spmd.group_permute %own over <{"y", "x"}> sources [2, -1, 3, 0] : (!own) -> !own
    %1 = spmd.group_all_to_all %0 over <{"x"}> split_dim 1 : (!own) -> tensor<8x3xf32>
    %2 = spmd.group_reduce_scatter "max" %1 over <{"y"}> : (tensor<8x3xf32>) -> tensor<4x3xf32>
    %3 = spmd.group_all_gather %2 over <{"y"}> dim 1 : (tensor<4x3xf32>) -> !own
    %zero = spmd.constant dense<0> : !count
    %one = spmd.constant dense<1> : !count
    %trips = spmd.rank over <{"x"}> : () -> !count
    %4:2 = spmd.while (%zero, %3) {
    ^bb0(%trip: !count, %u: !own):
      %more = spmd.compare "lt" %trip, %trips : (!count, !count) -> tensor<i1>
      spmd.yield %more : tensor<i1>
    } do {
    ^bb0(%trip: !count, %u: !own):
      %sum = spmd.group_all_reduce "sum" %u over <{"y"}> : (!own) -> !own
      %v = spmd.mul %sum, %own : (!own, !own) -> !own
      %next = spmd.add %trip, %one : (!count, !count) -> !count
      spmd.yield %next, %v : !count, !own
    } : (!count, !own) -> (!count, !own)
    spmd.yield %4#1 : !own
  } sharded <[{"x", "y"}, {}]> : (!whole) -> !whole
  return %b : !whole
}
