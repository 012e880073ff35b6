// Where elementwise operands disagree, the cheaper one moves.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=2, "y"=2]>

// CHECK-LABEL: @vector_is_gathered(
// CHECK: spmd.all_gather %arg1 over ["x"] sharded <[{}]>
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {"y"}, {}]>
func.func @vector_is_gathered(
    %a: tensor<400x600x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}, {}]>},
    %b: tensor<800xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<400x600x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<400x600x800xf32>, tensor<800xf32>) -> tensor<400x600x800xf32>
  return %r : tensor<400x600x800xf32>
}

// CHECK-LABEL: @smaller_operand_is_gathered(
// CHECK: spmd.all_gather %arg0 over ["x"] sharded <[{}, {}, {}, {"y"}]>
// CHECK: spmd.add {{.*}} sharded <[{}, {"x"}, {}, {"y"}]>
func.func @smaller_operand_is_gathered(
    %a: tensor<1200x1x1x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}, {"y"}]>},
    %b: tensor<1200x400x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {"y"}]>})
    -> (tensor<1200x1200x400x800xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}, {}, {"y"}]>}) {
  %r = spmd.add %a, %b
      : (tensor<1200x1x1x800xf32>, tensor<1200x400x800xf32>) -> tensor<1200x1200x400x800xf32>
  return %r : tensor<1200x1200x400x800xf32>
}

// CHECK-LABEL: @updated_operand_fixes_the_result(
// CHECK: spmd.permute %arg1 over ["x", "y"] sharded <[{"x"}, {}, {"y"}]>
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}, {"y"}]>
func.func @updated_operand_fixes_the_result(
    %a: tensor<1200x400x800xf32> {spmd.name = "state", spmd.sharding = #spmd.sharding<[{"x"}, {}, {"y"}]>},
    %b: tensor<1200x1x800xf32> {spmd.sharding = #spmd.sharding<[{}, {}, {"x"}]>})
    -> (tensor<1200x400x800xf32> {spmd.updates = 0}) {
  %r = spmd.add %a, %b
      : (tensor<1200x400x800xf32>, tensor<1200x1x800xf32>) -> tensor<1200x400x800xf32>
  return %r : tensor<1200x400x800xf32>
}

// CHECK-LABEL: @whole_operand_counts_on_one_rank(
// CHECK: spmd.local_slice %arg1 sharded <[{"x"}, {}], sum{"y"}>
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}], sum{"y"}>
func.func @whole_operand_counts_on_one_rank(
    %a_parts: tensor<2x800x600xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {"x"}, {}]>},
    %b: tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}], sum{"y"}>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{"x"}, {}], sum{"y"}>
      : (tensor<2x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.add %a, %b : (tensor<800x600xf32>, tensor<800x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}

// CHECK-LABEL: @conflict_moves_the_first(
// CHECK: spmd.permute %arg0 over ["x", "y"]
// CHECK: spmd.add {{.*}} sharded <[{"y"}, {}]>
func.func @conflict_moves_the_first(
    %a: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x400xf32>, tensor<800x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// CHECK-LABEL: @conflict_moves_the_second(
// CHECK: spmd.permute %arg1 over ["x", "y"]
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}]>
func.func @conflict_moves_the_second(
    %a: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x400xf32>, tensor<800x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}
