// Softmax along a sharded dimension costs one collective of a few floats per row, each way.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @softmax_of_whole_rows(
// CHECK: spmd.softmax {{.*}} sharded <[{"x"}, {}]>
func.func @softmax_of_whole_rows(
    %a: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.softmax %a dim 1 : (tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @softmax_of_sharded_rows(
// CHECK: spmd.softmax_stats
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<800x2xf32>
// CHECK: spmd.softmax_finish {{.*}} sharded <[{}, {"x"}]>
func.func @softmax_of_sharded_rows(
    %a: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.softmax %a dim -1 : (tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @softmax_backward_of_whole_rows(
// CHECK: spmd.softmax_backward {{.*}} sharded <[{"x"}, {}]>
func.func @softmax_backward_of_whole_rows(
    %y: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %g: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.softmax_backward %y, %g dim 1
      : (tensor<800x409600xf32>, tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @softmax_backward_of_sharded_rows(
// CHECK: spmd.softmax_backward_stats
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<800x1xf32>
// CHECK: spmd.softmax_backward_finish {{.*}} sharded <[{}, {"x"}]>
func.func @softmax_backward_of_sharded_rows(
    %y: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %g: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.softmax_backward %y, %g dim -1
      : (tensor<800x409600xf32>, tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @log_softmax_of_whole_rows(
// CHECK: spmd.log_softmax {{.*}} sharded <[{"x"}, {}]>
func.func @log_softmax_of_whole_rows(
    %a: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.log_softmax %a dim 1 : (tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @log_softmax_of_sharded_rows(
// CHECK: spmd.softmax_stats
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<800x2xf32>
// CHECK: spmd.softmax_finish {{.*}} sharded <[{}, {"x"}]>
func.func @log_softmax_of_sharded_rows(
    %a: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.log_softmax %a dim -1 : (tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @log_softmax_backward_of_whole_rows(
// CHECK: spmd.log_softmax_backward {{.*}} sharded <[{"x"}, {}]>
func.func @log_softmax_backward_of_whole_rows(
    %y: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %g: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.log_softmax_backward %y, %g dim 1
      : (tensor<800x409600xf32>, tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @log_softmax_backward_of_sharded_rows(
// CHECK: spmd.softmax_backward_stats
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<800x1xf32>
// CHECK: spmd.softmax_backward_finish {{.*}} sharded <[{}, {"x"}]>
func.func @log_softmax_backward_of_sharded_rows(
    %y: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %g: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.log_softmax_backward %y, %g dim -1
      : (tensor<800x409600xf32>, tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @first_dimension(
// CHECK: spmd.all_reduce {{.*}} over ["x"] {{.*}} -> tensor<800x3x2xf32>
func.func @first_dimension(
    %a: tensor<409600x800x3xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<409600x800x3xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>}) {
  %r = spmd.softmax %a dim 0 : (tensor<409600x800x3xf32>) -> tensor<409600x800x3xf32>
  return %r : tensor<409600x800x3xf32>
}

// CHECK-LABEL: @gradient_arrives_in_another_sharding(
// CHECK: spmd.all_to_all %arg1 over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.softmax_backward {{.*}} sharded <[{"x"}, {}]>
func.func @gradient_arrives_in_another_sharding(
    %y: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %g: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.softmax_backward %y, %g dim 1
      : (tensor<800x409600xf32>, tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}

// CHECK-LABEL: @result_decides_the_open_operand(
// CHECK-SAME: %arg0: {{[^%]*}}<[{"x"}, {}]>
// CHECK: spmd.softmax {{.*}} sharded <[{"x"}, {}]>
func.func @result_decides_the_open_operand(
    %a: tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{?}, {?}]>})
    -> (tensor<800x409600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.softmax %a dim 1 : (tensor<800x409600xf32>) -> tensor<800x409600xf32>
  return %r : tensor<800x409600xf32>
}
