// RUN: shardc-opt %s --spmd-grad --spmd-simplify --spmd-propagate --spmd-chunk-loss \
// RUN:   --spmd-insert-collectives --spmd-optimize-collectives \
// RUN:   | FileCheck %s --implicit-check-not=spmd.einsum --implicit-check-not=spmd.all_ \
// RUN:                  --implicit-check-not=1024x32000

spmd.mesh <["tp"=2]>
!table = tensor<32000x64xf32>
!hidden = tensor<1024x64xf32>
!logits = tensor<1024x32000xf32>
!ids = tensor<1024xi32>
#by_row = #spmd.sharding<[{"tp"}, {}]>

// CHECK: spmd.einsum "td,vd->tv" {{.*}} -> tensor<512x32000xf32>
// CHECK: spmd.all_reduce {{.*}} -> tensor<512x3xf32>
// CHECK: spmd.einsum "tv,vd->td"
// CHECK: spmd.einsum "tv,td->vd"
// CHECK: spmd.barrier
// CHECK: spmd.einsum "td,vd->tv" {{.*}} -> tensor<512x32000xf32>
// CHECK: spmd.all_reduce {{.*}} -> tensor<512x3xf32>
// CHECK: spmd.einsum "tv,vd->td"
// CHECK: spmd.einsum "tv,td->vd"
// The hidden state's gradient is reduced once, for all chunks.
// CHECK: spmd.all_reduce {{.*}} -> tensor<1024x64xf32>
func.func @main(%h: !hidden, %w: !table {spmd.sharding = #by_row}, %targets: !ids)
    -> (tensor<f32>, !hidden {spmd.sharding = #spmd.sharding<[{}, {}]>},
        !table {spmd.sharding = #by_row}) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets
      : (!logits, !ids) -> (tensor<f32>, tensor<1024xf32>)
  %dh, %dw = spmd.gradient %loss wrt %h, %w : (tensor<f32>, !hidden, !table) -> (!hidden, !table)
  return %loss, %dh, %dw : tensor<f32>, !hidden, !table
}
