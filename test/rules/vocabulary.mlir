// A sharded vocabulary, which the ranks do not divide, is never gathered.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @table_by_row(
// CHECK: spmd.embedding {{.*}} sharded <[{}, {}], sum{"x"}>
func.func @table_by_row(
    %table: tensor<50257x1600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %ids: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<1200x1600xf32> {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>}) {
  %r = spmd.embedding %table, %ids
      : (tensor<50257x1600xf32>, tensor<1200xi32>) -> tensor<1200x1600xf32>
  return %r : tensor<1200x1600xf32>
}

// CHECK-LABEL: @table_by_column(
// CHECK: spmd.embedding {{.*}} sharded <[{}, {"x"}]>
func.func @table_by_column(
    %table: tensor<50257x1600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %ids: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<1200x1600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.embedding %table, %ids
      : (tensor<50257x1600xf32>, tensor<1200xi32>) -> tensor<1200x1600xf32>
  return %r : tensor<1200x1600xf32>
}

// CHECK-LABEL: @sharded_indices(
// CHECK: spmd.embedding {{.*}} sharded <[{"x"}, {}]>
func.func @sharded_indices(
    %table: tensor<50257x1600xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %ids: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<1200x1600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.embedding %table, %ids
      : (tensor<50257x1600xf32>, tensor<1200xi32>) -> tensor<1200x1600xf32>
  return %r : tensor<1200x1600xf32>
}

// CHECK-LABEL: @backward_adds_into_local_rows(
// CHECK: spmd.embedding_backward {{.*}} sharded <[{"x"}, {}]>
func.func @backward_adds_into_local_rows(
    %g: tensor<1200x1600xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %ids: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<50257x1600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.embedding_backward %g, %ids
      : (tensor<1200x1600xf32>, tensor<1200xi32>) -> tensor<50257x1600xf32>
  return %r : tensor<50257x1600xf32>
}

// CHECK-LABEL: @loss_costs_one_collective_and_its_gradient_none(
// CHECK: spmd.cross_entropy_stats
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<1200x3xf32>
// CHECK: spmd.cross_entropy_backward {{.*}} sharded <[{}, {"x"}]>
func.func @loss_costs_one_collective_and_its_gradient_none(
    %logits: tensor<1200x50257xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %targets: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{}]>},
    %g: tensor<f32> {spmd.sharding = #spmd.sharding<[]>})
    -> (tensor<f32> {spmd.sharding = #spmd.sharding<[]>},
        tensor<1200x50257xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets
      : (tensor<1200x50257xf32>, tensor<1200xi32>) -> (tensor<f32>, tensor<1200xf32>)
  %r = spmd.cross_entropy_backward "mean" %logits, %targets, %lse, %g
      : (tensor<1200x50257xf32>, tensor<1200xi32>, tensor<1200xf32>, tensor<f32>) -> tensor<1200x50257xf32>
  return %loss, %r : tensor<f32>, tensor<1200x50257xf32>
}

// CHECK-LABEL: @weights_and_smoothing_add_no_collective(
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<1200x5xf32>
func.func @weights_and_smoothing_add_no_collective(
    %logits: tensor<1200x50257xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %targets: tensor<1200xi64> {spmd.sharding = #spmd.sharding<[{}]>},
    %w: tensor<50257xf32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<f32> {spmd.sharding = #spmd.sharding<[]>}) {
  %positive = spmd.exp %w : (tensor<50257xf32>) -> tensor<50257xf32>
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets weights %positive {ignore_index = 3, label_smoothing = 0.1 : f32}
      : (tensor<1200x50257xf32>, tensor<1200xi64>, tensor<50257xf32>) -> (tensor<f32>, tensor<1200xf32>)
  return %loss : tensor<f32>
}

// The table stays in place for the lookup, the head and both gradients.
// CHECK-LABEL: @tied_head(
// CHECK: spmd.embedding %arg0
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<1200x1600xf32>
// CHECK: spmd.einsum "td,vd->tv" {{%[^,]*}}, %arg0 sharded <[{}, {"x"}]>
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<1200x3xf32>
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<1200x1600xf32>
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}]>
func.func @tied_head(
    %table: tensor<50257x1600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %ids: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{}]>},
    %targets: tensor<1200xi32> {spmd.sharding = #spmd.sharding<[{}]>},
    %g: tensor<f32> {spmd.sharding = #spmd.sharding<[]>})
    -> (tensor<f32> {spmd.sharding = #spmd.sharding<[]>},
        tensor<50257x1600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %h = spmd.embedding %table, %ids
      : (tensor<50257x1600xf32>, tensor<1200xi32>) -> tensor<1200x1600xf32>
  %logits = spmd.einsum "td,vd->tv" %h, %table
      : (tensor<1200x1600xf32>, tensor<50257x1600xf32>) -> tensor<1200x50257xf32>
  %loss, %lse = spmd.cross_entropy "sum" %logits, %targets
      : (tensor<1200x50257xf32>, tensor<1200xi32>) -> (tensor<f32>, tensor<1200xf32>)
  %dlogits = spmd.cross_entropy_backward "sum" %logits, %targets, %lse, %g
      : (tensor<1200x50257xf32>, tensor<1200xi32>, tensor<1200xf32>, tensor<f32>) -> tensor<1200x50257xf32>
  %dh = spmd.einsum "tv,vd->td" %dlogits, %table
      : (tensor<1200x50257xf32>, tensor<50257x1600xf32>) -> tensor<1200x1600xf32>
  %from_head = spmd.einsum "tv,td->vd" %dlogits, %h
      : (tensor<1200x50257xf32>, tensor<1200x1600xf32>) -> tensor<50257x1600xf32>
  %from_lookup = spmd.embedding_backward %dh, %ids
      : (tensor<1200x1600xf32>, tensor<1200xi32>) -> tensor<50257x1600xf32>
  %r = spmd.add %from_head, %from_lookup
      : (tensor<50257x1600xf32>, tensor<50257x1600xf32>) -> tensor<50257x1600xf32>
  return %loss, %r : tensor<f32>, tensor<50257x1600xf32>
}
