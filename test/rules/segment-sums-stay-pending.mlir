// Sharded updates are added up where they lie, unless there is something to add them to.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @onto_zeros(
// CHECK: spmd.scatter {{.*}} sharded <[{}, {}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @onto_zeros(
    %rows: tensor<9900x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %segments: tensor<9900xi32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<500x600xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %zeros = spmd.broadcast %zero : (tensor<f32>) -> tensor<500x600xf32>
  %r = spmd.scatter "sum" "sd,n->nd" %zeros, %rows, %segments
      : (tensor<500x600xf32>, tensor<9900x600xf32>, tensor<9900xi32>) -> tensor<500x600xf32>
  return %r : tensor<500x600xf32>
}

// CHECK-LABEL: @onto_ones(
// CHECK-DAG: spmd.all_to_all {{.*}} over ["x"]
// CHECK-DAG: spmd.all_gather {{.*}} over ["x"]
// CHECK: spmd.scatter {{.*}} sharded <[{}, {"x"}]>
func.func @onto_ones(
    %rows: tensor<9900x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %segments: tensor<9900xi32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) -> tensor<500x600xf32> {
  %one = spmd.constant dense<1.0> : tensor<f32>
  %ones = spmd.broadcast %one : (tensor<f32>) -> tensor<500x600xf32>
  %r = spmd.scatter "sum" "sd,n->nd" %ones, %rows, %segments
      : (tensor<500x600xf32>, tensor<9900x600xf32>, tensor<9900xi32>) -> tensor<500x600xf32>
  return %r : tensor<500x600xf32>
}
