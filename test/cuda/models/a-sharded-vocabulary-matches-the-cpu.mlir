// RUN: %check-cuda %s
spmd.mesh <["x"=4]>

!float = f32
!table = tensor<1031x20x!float>
!small = tensor<3x9x!float> // the last rank has no row
!ids = tensor<24xi32>
!many = tensor<600xi64>
!logits = tensor<24x1031x!float>
!rows = tensor<24xf32>
#rows = #spmd.sharding<[{"x"}, {}]>
#columns = #spmd.sharding<[{}, {"x"}]>

func.func @main(%table: !table {spmd.sharding = #rows}, %ids: !ids, %targets: !ids,
                %logits: !logits {spmd.sharding = #columns}, %signed_weights: tensor<1031xf32>,
                %small: !small {spmd.sharding = #rows}, %many: !many, %grad: tensor<600x9x!float>)
    -> (tensor<f32>, !table {spmd.sharding = #rows}, tensor<f32>, !logits {spmd.sharding = #columns},
        tensor<600x9x!float>, !small {spmd.sharding = #rows}) {
  %scale = spmd.constant dense<8.0> : tensor<!float>
  %h = spmd.embedding %table, %ids : (!table, !ids) -> tensor<24x20x!float>
  %large = spmd.mul %h, %scale : (tensor<24x20x!float>, tensor<!float>) -> tensor<24x20x!float>
  %tied = spmd.einsum "td,vd->tv" %large, %table : (tensor<24x20x!float>, !table) -> !logits
  %0, %lse = spmd.cross_entropy "sum" %tied, %targets : (!logits, !ids) -> (tensor<f32>, !rows)
  %1 = spmd.gradient %0 wrt %table : (tensor<f32>, !table) -> !table

  %weights = spmd.abs %signed_weights : (tensor<1031xf32>) -> tensor<1031xf32>
  %two = spmd.constant dense<2> : tensor<i32>
  %some = spmd.and %targets, %two : (!ids, tensor<i32>) -> !ids
  %mixed = spmd.mul %some, %ids : (!ids, !ids) -> !ids // ignored, or perhaps out of range
  %2, %lse2 = spmd.cross_entropy "sum" %logits, %mixed weights %weights
      {ignore_index = 0, label_smoothing = 0.3 : f32, out_of_range = "zero"}
      : (!logits, !ids, tensor<1031xf32>) -> (tensor<f32>, !rows)
  %3 = spmd.gradient %2 wrt %logits : (tensor<f32>, !logits) -> !logits

  %4 = spmd.embedding %small, %many : (!small, !many) -> tensor<600x9x!float>
  %5 = spmd.embedding_backward %grad, %many {padding_idx = 1} : (tensor<600x9x!float>, !many) -> !small
  return %0, %1, %2, %3, %4, %5 : tensor<f32>, !table, tensor<f32>, !logits, tensor<600x9x!float>, !small
}
