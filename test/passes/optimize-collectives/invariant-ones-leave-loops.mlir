// RUN: shardc-opt %s --spmd-optimize-collectives | FileCheck %s --implicit-check-not='over ['
// RUN: shardc-opt %s --keep-budget 16 --spmd-optimize-collectives | FileCheck %s --check-prefix=TIGHT

// CHECK: spmd.tanh
// CHECK-NEXT: spmd.all_gather {{.*}} over ["x"]
// CHECK-NEXT: spmd.while
// CHECK: spmd.all_reduce {{.*}} over ["x"]

// TIGHT: spmd.while
// TIGHT: spmd.all_gather

!t = tensor<8xf32>
module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=2]>
  func.func @main(%w: !t {spmd.sharding = #spmd.sharding<[{"x"}]>}, %start: !t, %again: tensor<i1>) -> !t {
    %end = spmd.while (%start) {
    ^bb0(%v: !t):
      spmd.yield %again : tensor<i1>
    } do {
    ^bb0(%v: !t):
      %bounded = spmd.tanh %w sharded <[{"x"}]> : (!t) -> !t
      %whole = spmd.all_gather %bounded over ["x"] sharded <[{}]> : (!t) -> !t
      %product = spmd.mul %v, %whole sharded <[{}]> : (!t, !t) -> !t
      %term = spmd.local_slice %product sharded <[{}], sum{"x"}> : (!t) -> !t
      %next = spmd.all_reduce %term over ["x"] sharded <[{}]> : (!t) -> !t
      spmd.yield %next : !t
    } sharded <[{}]> : (!t) -> !t
    return %end : !t
  }
}
