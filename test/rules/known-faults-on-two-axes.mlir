// Two axes cut one dimension one after another, so their order matters.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=2, "y"=2]>

// CHECK-LABEL: @minor_axis_is_gathered(
// CHECK: spmd.all_gather {{.*}} over ["y"] sharded <[{"x"}, {}]>
func.func @minor_axis_is_gathered(
    %a: tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"x", "y"}, {}]>})
    -> (tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.neg %a : (tensor<1001x400xf32>) -> tensor<1001x400xf32>
  return %r : tensor<1001x400xf32>
}

// CHECK-LABEL: @major_axis_cannot_just_be_gathered(
// CHECK: spmd.permute {{.*}} over ["x", "y"] sharded <[{"x"}, {}]>
func.func @major_axis_cannot_just_be_gathered(
    %a: tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"y", "x"}, {}]>})
    -> (tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.neg %a : (tensor<1001x400xf32>) -> tensor<1001x400xf32>
  return %r : tensor<1001x400xf32>
}

// CHECK-LABEL: @orders_differ(
// CHECK: spmd.permute %arg1 over ["x", "y"] sharded <[{"x", "y"}, {}]>
func.func @orders_differ(
    %a: tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"x", "y"}, {}]>},
    %b: tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"y", "x"}, {}]>})
    -> (tensor<1001x400xf32> {spmd.sharding = #spmd.sharding<[{"x", "y"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<1001x400xf32>, tensor<1001x400xf32>) -> tensor<1001x400xf32>
  return %r : tensor<1001x400xf32>
}

// CHECK-LABEL: @argmax_over_both_axes(
// CHECK: spmd.all_reduce {{.*}} over ["x", "y"]
func.func @argmax_over_both_axes(
    %a: tensor<800x1001xf32> {spmd.sharding = #spmd.sharding<[{}, {"y", "x"}]>})
    -> (tensor<800xi64> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %r = spmd.argmax %a dim 1 : (tensor<800x1001xf32>) -> tensor<800xi64>
  return %r : tensor<800xi64>
}
