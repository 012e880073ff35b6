// Our runtime sends all blocks of a permute in one launch, and XLA in one each. So a permute that
// saves few bytes suits only our runtime.
// RUN: sed 's/HOST//' %s | shardc-opt --target=cuda --spmd-localize | FileCheck %s
// RUN: sed 's/HOST/spmd.host = "jax"/' %s | shardc-opt --target=cuda --spmd-localize > %t
// RUN: not grep group_permute %t

// CHECK-COUNT-4: spmd.group_permute

!x = tensor<512x1024xbf16>
!h = tensor<512x4096xbf16>
!up = tensor<4096x1024xbf16>
!down = tensor<1024x4096xbf16>
#rows = #spmd.sharding<[{"dp"}, {}]>
module attributes {HOST} {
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
