// Split axes would save 2 MB here, in five more launches. That pays on XLA. PyTorch keeps the plan
// of FSDP with Megatron's tensor parallelism.
// RUN: sed 's/HOST/"jax"/' %s | shardc-opt --target=cuda --spmd-localize | FileCheck %s --check-prefix=JAX
// RUN: sed 's/HOST/"pytorch"/' %s | shardc-opt --target=cuda --spmd-localize \
// RUN:   | FileCheck %s --implicit-check-not=spmd.group_

// JAX-COUNT-5: spmd.group_
// CHECK: spmd.group_all_gather {{.*}} over <{"dp"}>
// CHECK: spmd.group_all_reduce {{.*}} over <{"tp"}>

!x = tensor<2048x4096xbf16>
!h = tensor<2048x4096xbf16>
!up = tensor<4096x4096xbf16>
!down = tensor<4096x4096xbf16>
#rows = #spmd.sharding<[{"dp"}, {}]>
module attributes {spmd.host = HOST} {
spmd.mesh <["dp"=8, "tp"=8]>
func.func @main(%x: !x {spmd.sharding = #rows},
                %up: !up {spmd.sharding = #spmd.sharding<[{"tp"}, {"dp"}]>},
                %down: !down {spmd.sharding = #spmd.sharding<[{"dp"}, {"tp"}]>})
    -> (!x {spmd.sharding = #rows}) {
  %h = spmd.einsum "td,hd->th" %x, %up : (!x, !up) -> !h
  %a = spmd.tanh %h : (!h) -> !h
  %y = spmd.einsum "th,dh->td" %a, %down : (!h, !down) -> !x
  return %y : !x
}
}
