// Programs that other partitioners have got wrong. Here no rank may use a local size or index.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @bias_and_scalar_count_once(
// CHECK: spmd.local_slice %arg2 sharded <[{}], sum{"x"}>
// CHECK: spmd.local_slice {{.*}} sharded <[], sum{"x"}>
func.func @bias_and_scalar_count_once(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %bias: tensor<400xf32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>}) {
  %p = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  %biased = spmd.add %p, %bias : (tensor<800x400xf32>, tensor<400xf32>) -> tensor<800x400xf32>
  %one = spmd.constant dense<1.0> : tensor<f32>
  %r = spmd.add %biased, %one : (tensor<800x400xf32>, tensor<f32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// 5 over 4 ranks is 2, 2, 1 and 0.
// CHECK-LABEL: @mean_with_an_empty_shard(
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @mean_with_an_empty_shard(
    %a: tensor<80000x5xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<80000x5xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %mean = spmd.reduce "mean" %a dims [1] : (tensor<80000x5xf32>) -> tensor<80000x1xf32>
  %r = spmd.sub %a, %mean : (tensor<80000x5xf32>, tensor<80000x1xf32>) -> tensor<80000x5xf32>
  return %r : tensor<80000x5xf32>
}

// CHECK-LABEL: @variance_of_uneven_shards(
// CHECK: spmd.moments
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<800x3xf32>
func.func @variance_of_uneven_shards(
    %a: tensor<800x1001xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1001xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.layer_norm %a epsilon 1.0e-5 : (tensor<800x1001xf32>) -> tensor<800x1001xf32>
  return %r : tensor<800x1001xf32>
}

// The rows' cuts do not fall where those of the elements do.
// CHECK-LABEL: @reshape_of_uneven_shards(
// CHECK: spmd.permute {{.*}} over ["x"]
func.func @reshape_of_uneven_shards(
    %a: tensor<5x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<4000xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  %r = spmd.reshape %a : (tensor<5x800xf32>) -> tensor<4000xf32>
  return %r : tensor<4000xf32>
}

// CHECK-LABEL: @reshape_where_cuts_coincide(
// CHECK: spmd.reshape {{.*}} sharded <[{"x"}]>
func.func @reshape_where_cuts_coincide(
    %a: tensor<8x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<4800xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  %r = spmd.reshape %a : (tensor<8x600xf32>) -> tensor<4800xf32>
  return %r : tensor<4800xf32>
}

// CHECK-LABEL: @top_k_sees_whole_rows(
// CHECK: spmd.all_to_all %arg0 over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.argsort {{.*}} sharded <[{"x"}, {}]>
func.func @top_k_sees_whole_rows(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x3xi32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.argsort %a {descending} : (tensor<800x1000xf32>) -> tensor<800x3xi32>
  return %r : tensor<800x3xi32>
}

// CHECK-LABEL: @running_sum_sees_whole_rows(
// CHECK: spmd.all_to_all %arg0 over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.scan {{.*}} sharded <[{"x"}, {}]>
func.func @running_sum_sees_whole_rows(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.scan "sum" %a dim 1 : (tensor<800x1000xf32>) -> tensor<800x1000xf32>
  return %r : tensor<800x1000xf32>
}

// CHECK-LABEL: @concatenate_along_the_cut(
// CHECK: spmd.halo %arg0 over ["x"]
// CHECK: spmd.halo %arg1 over ["x"]
// CHECK: spmd.splice {{.*}} sharded <[{"x"}, {}]>
func.func @concatenate_along_the_cut(
    %a: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<1600x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.concatenate %a, %b dim 0
      : (tensor<800x400xf32>, tensor<800x400xf32>) -> tensor<1600x400xf32>
  return %r : tensor<1600x400xf32>
}

// CHECK-LABEL: @clamped_update_stays_on_its_rank(
// CHECK: spmd.scatter {{.*}} sharded <[{"x"}, {}]>
func.func @clamped_update_stays_on_its_rank(
    %cache: tensor<1000x800xf32> {spmd.name = "state", spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %rows: tensor<3x800xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %at: tensor<3xi32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<1000x800xf32> {spmd.updates = 0}) {
  %r = spmd.scatter "set" "td,s->sd" %cache, %rows, %at {out_of_range = "clamp"}
      : (tensor<1000x800xf32>, tensor<3x800xf32>, tensor<3xi32>) -> tensor<1000x800xf32>
  return %r : tensor<1000x800xf32>
}

// CHECK-LABEL: @two_tables_share_indices(
// CHECK: spmd.add {{.*}} sharded <[{}, {}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @two_tables_share_indices(
    %a: tensor<1000x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<1700x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %ids: tensor<600xi32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<600x800xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %from_a = spmd.embedding %a, %ids : (tensor<1000x800xf32>, tensor<600xi32>) -> tensor<600x800xf32>
  %from_b = spmd.embedding %b, %ids : (tensor<1700x800xf32>, tensor<600xi32>) -> tensor<600x800xf32>
  %r = spmd.add %from_a, %from_b : (tensor<600x800xf32>, tensor<600x800xf32>) -> tensor<600x800xf32>
  return %r : tensor<600x800xf32>
}

// Each pair of ranks takes one key head and half of its queries.
// CHECK-LABEL: @fewer_key_heads_than_ranks(
// CHECK: spmd.attention {{.*}} sharded <[{}, {"x":(1)2}, {"x":(2)2}, {}]>
func.func @fewer_key_heads_than_ranks(
    %q: tensor<600x8x16xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}, {}]>},
    %k: tensor<600x2x16xf32> {spmd.sharding = #spmd.sharding<[{}, {}, {}]>},
    %v: tensor<600x2x16xf32> {spmd.sharding = #spmd.sharding<[{}, {}, {}]>})
    -> (tensor<600x8x16xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}, {}]>}) {
  %grouped = spmd.reshape %q : (tensor<600x8x16xf32>) -> tensor<600x2x4x16xf32>
  %out, %lse = spmd.attention "skgd,tkd,tke->skge" %grouped, %k, %v scale 0.25 causal "st"
      : (tensor<600x2x4x16xf32>, tensor<600x2x16xf32>, tensor<600x2x16xf32>) -> (tensor<600x2x4x16xf32>, tensor<600x2x4xf32>)
  %r = spmd.reshape %out : (tensor<600x2x4x16xf32>) -> tensor<600x8x16xf32>
  return %r : tensor<600x8x16xf32>
}

// CHECK-LABEL: @random_values_ignore_the_layout(
// CHECK: spmd.mul {{.*}} sharded <[{"x"}, {}]>
// CHECK: spmd.mul {{.*}} sharded <[{}, {"x"}]>
func.func @random_values_ignore_the_layout(
    %seed: tensor<i64> {spmd.sharding = #spmd.sharding<[]>})
    -> (tensor<1000x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
        tensor<1000x600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %a = spmd.random %seed stream 0 : (tensor<i64>) -> tensor<1000x600xf32>
  %b = spmd.random %seed stream 1 : (tensor<i64>) -> tensor<1000x600xf32>
  return %a, %b : tensor<1000x600xf32>, tensor<1000x600xf32>
}
