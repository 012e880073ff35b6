// Gathering this small grid once would be faster than 1000 halos, but every rank would compute all
// of it. On XLA and PyTorch the exchange is one permute of one element.
// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['
// RUN: shardc-opt %s --spmd-localize | FileCheck %s --check-prefix=LOCAL --implicit-check-not=spmd.gather --implicit-check-not=spmd.group_

// CHECK: spmd.while
// CHECK: spmd.halo {{.*}} over ["x"] {{.*}} -> tensor<4xf32>
// CHECK: spmd.splice {{.*}} sharded <[{"x"}]>

// LOCAL: spmd.group_permute {{.*}} sources [3, 0, 1, 2] : (tensor<1xf32>)
// LOCAL: spmd.concatenate {{.*}} (tensor<1xf32>, tensor<2047xf32>)
!u = tensor<8192xf32>
spmd.mesh <["x"=4]>
func.func @main(%u: !u {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (!u {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  %zero = spmd.constant dense<0> : tensor<i32>
  %one = spmd.constant dense<1> : tensor<i32>
  %trips = spmd.constant dense<1000> : tensor<i32>
  %r:2 = "spmd.while"(%zero, %u) ({
  ^bb0(%i: tensor<i32>, %v: !u):
    %more = "spmd.compare"(%i, %trips) <{predicate = "lt"}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    spmd.yield %more : tensor<i1>
  }, {
  ^bb0(%i: tensor<i32>, %v: !u):
    %last = spmd.slice %v start [8191] : (!u) -> tensor<1xf32>
    %rest = spmd.slice %v start [0] : (!u) -> tensor<8191xf32>
    %rolled = spmd.concatenate %last, %rest dim 0 : (tensor<1xf32>, tensor<8191xf32>) -> !u
    %next = spmd.add %v, %rolled : (!u, !u) -> !u
    %j = spmd.add %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i32>
    spmd.yield %j, %next : tensor<i32>, !u
  }) : (tensor<i32>, !u) -> (tensor<i32>, !u)
  return %r#1 : !u
}
