// A vocabulary-sharded embedding, the head tied to it, the loss, and the table's gradient.
// Only the arguments and results are annotated.

spmd.mesh <["tp"=2]>

!table = tensor<32000x256xf32>
!ids = tensor<512xi32>
!hidden = tensor<512x256xf32>
!logits = tensor<512x32000xf32>
!rows = tensor<512xf32>
#by_row = #spmd.sharding<[{"tp"}, {}]>

func.func @main(%table: !table {spmd.name = "table", spmd.sharding = #by_row},
                %ids: !ids {spmd.name = "ids"}, %targets: !ids {spmd.name = "targets"})
    -> (tensor<f32> {spmd.name = "loss"}, !table {spmd.name = "grad", spmd.sharding = #by_row}) {
  %h = spmd.embedding %table, %ids : (!table, !ids) -> !hidden
  %logits = spmd.einsum "td,vd->tv" %h, %table : (!hidden, !table) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets
      : (!logits, !ids) -> (tensor<f32>, !rows)
  %grad = spmd.gradient %loss wrt %table : (tensor<f32>, !table) -> !table
  return %loss, %grad : tensor<f32>, !table
}
