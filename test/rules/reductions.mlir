// A reduction over a sharded dimension leaves a partial value with its own combiner.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @sum(
// CHECK: spmd.reduce "sum" {{.*}} sharded <[{}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @sum(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %r = spmd.reduce "sum" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800xf32>
  return %r : tensor<800xf32>
}

// CHECK-LABEL: @sum_kept(
// CHECK: spmd.reduce "sum" {{.*}} sharded <[{}, {}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @sum_kept(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.reduce "sum" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800x1xf32>
  return %r : tensor<800x1xf32>
}

// CHECK-LABEL: @mean(
// CHECK: spmd.reduce "sum" {{.*}} sharded <[{}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @mean(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %r = spmd.reduce "mean" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800xf32>
  return %r : tensor<800xf32>
}

// CHECK-LABEL: @mean_kept(
// CHECK: spmd.reduce "sum" {{.*}} sharded <[{}, {}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @mean_kept(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.reduce "mean" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800x1xf32>
  return %r : tensor<800x1xf32>
}

// CHECK-LABEL: @max(
// CHECK: spmd.reduce "max" {{.*}} sharded <[{}], max{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @max(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %r = spmd.reduce "max" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800xf32>
  return %r : tensor<800xf32>
}

// CHECK-LABEL: @max_kept(
// CHECK: spmd.reduce "max" {{.*}} sharded <[{}, {}], max{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @max_kept(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.reduce "max" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800x1xf32>
  return %r : tensor<800x1xf32>
}

// CHECK-LABEL: @min(
// CHECK: spmd.reduce "min" {{.*}} sharded <[{}], min{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @min(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %r = spmd.reduce "min" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800xf32>
  return %r : tensor<800xf32>
}

// CHECK-LABEL: @min_kept(
// CHECK: spmd.reduce "min" {{.*}} sharded <[{}, {}], min{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @min_kept(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.reduce "min" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800x1xf32>
  return %r : tensor<800x1xf32>
}

// CHECK-LABEL: @argmax(
// CHECK: spmd.argmax_stats {{.*}} sharded <[{}, {}], argmax{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @argmax(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800xi32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %r = spmd.argmax %a dim 1 : (tensor<800x1000xf32>) -> tensor<800xi32>
  return %r : tensor<800xi32>
}

// CHECK-LABEL: @argmax_kept(
// CHECK: spmd.argmax_stats {{.*}} sharded <[{}, {}], argmax{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @argmax_kept(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x1xi32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.argmax %a dim 1 : (tensor<800x1000xf32>) -> tensor<800x1xi32>
  return %r : tensor<800x1xi32>
}

// CHECK-LABEL: @other_dimension_is_free(
// CHECK: spmd.reduce {{.*}} sharded <[{"x"}]>
func.func @other_dimension_is_free(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  %r = spmd.reduce "max" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800xf32>
  return %r : tensor<800xf32>
}

// The parts are divided by the whole size.
// CHECK-LABEL: @mean_stays_pending(
// CHECK: spmd.constant dense<1.000000e+03>
// CHECK: spmd.div {{.*}} sharded <[{}], sum{"x"}>
func.func @mean_stays_pending(
    %a: tensor<800x1000xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800xf32> {spmd.sharding = #spmd.sharding<[{}], sum{"x"}>}) {
  %r = spmd.reduce "mean" %a dims [1] : (tensor<800x1000xf32>) -> tensor<800xf32>
  return %r : tensor<800xf32>
}
