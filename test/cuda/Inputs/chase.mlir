// Follows two chains of links until both are at 0. A link out of range would keep it going for ever.
spmd.mesh <["x"=2]>

!links = tensor<40xi32>
!at = tensor<2xi32>
!n = tensor<i32>

func.func @main(%links: !links {spmd.sharding = #spmd.sharding<[{}]>},
                %starts: !at {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (!n {spmd.name = "rounds"}) {
  %zero = spmd.constant dense<0> : !n
  %one = spmd.constant dense<1> : !n
  %end = spmd.constant dense<40> : !n
  %0:2 = spmd.while (%zero, %starts) {
  ^bb0(%rounds: !n, %at: !at):
    %last = spmd.reduce "max" %at dims [0] : (!at) -> !n
    %more = spmd.compare "gt" %last, %zero : (!n, !n) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  } do {
  ^bb0(%rounds: !n, %at: !at):
    %count = spmd.add %rounds, %one : (!n, !n) -> !n
    %linked = spmd.gather "v,b->b" %links, %at sharded <[{"x"}]> : (!links, !at) -> !at
    %lost = spmd.compare "ge" %at, %end : (!at, !n) -> tensor<2xi1>
    %kept = spmd.where %lost, %at, %linked : (tensor<2xi1>, !at, !at) -> !at
    %next = spmd.max %kept, %zero : (!at, !n) -> !at
    spmd.yield %count, %next : !n, !at
  } : (!n, !at) -> (!n, !at)
  return %0#0 : !n
}
