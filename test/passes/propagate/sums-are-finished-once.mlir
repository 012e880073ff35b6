// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['

// CHECK: spmd.add {{.*}} sharded <[{}, {}], sum{"tp"}>
// CHECK: spmd.all_reduce {{.*}} over ["tp"]
// CHECK: spmd.tanh

!t = tensor<512x512xf32>
#columns = #spmd.sharding<[{}, {"tp"}]>
#rows = #spmd.sharding<[{"tp"}, {}]>
spmd.mesh <["tp"=4]>

func.func @main(%x: !t {spmd.sharding = #columns}, %v: !t {spmd.sharding = #rows},
                %w: !t {spmd.sharding = #rows}) -> (!t {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %a = spmd.einsum "mk,kn->mn" %x, %v : (!t, !t) -> !t
  %b = spmd.einsum "mk,kn->mn" %x, %w : (!t, !t) -> !t
  %turned = spmd.transpose %b dims [1, 0] : (!t) -> !t
  %sum = spmd.add %a, %turned : (!t, !t) -> !t
  %y = spmd.tanh %sum : (!t) -> !t
  return %y : !t
}
