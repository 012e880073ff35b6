// Elementwise ops broadcast as in NumPy, and only linear ones let a pending sum pass.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @same_shape(
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}]>
func.func @same_shape(
    %a: tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x800xf32>, tensor<800x800xf32>) -> tensor<800x800xf32>
  return %r : tensor<800x800xf32>
}

// CHECK-LABEL: @vector(
// CHECK: spmd.add {{.*}} sharded <[{}, {"x"}, {}]>
func.func @vector(
    %a: tensor<800x800x800xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}, {}]>},
    %b: tensor<800xf32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<800x800x800xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x800x800xf32>, tensor<800xf32>) -> tensor<800x800x800xf32>
  return %r : tensor<800x800x800xf32>
}

// CHECK-LABEL: @row(
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}, {}]>
func.func @row(
    %a: tensor<800x800x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
    %b: tensor<1x800xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (tensor<800x800x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x800x800xf32>, tensor<1x800xf32>) -> tensor<800x800x800xf32>
  return %r : tensor<800x800x800xf32>
}

// CHECK-LABEL: @sharded_vector(
// CHECK: spmd.add {{.*}} sharded <[{}, {"x"}]>
func.func @sharded_vector(
    %a: tensor<2000x600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %b: tensor<600xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<2000x600xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.add %a, %b : (tensor<2000x600xf32>, tensor<600xf32>) -> tensor<2000x600xf32>
  return %r : tensor<2000x600xf32>
}

// CHECK-LABEL: @where(
// CHECK: spmd.where {{.*}} sharded <[{}, {"x"}]>
func.func @where(
    %c: tensor<800xi1> {spmd.sharding = #spmd.sharding<[{"x"}]>},
    %a: tensor<f32> {spmd.sharding = #spmd.sharding<[]>},
    %b: tensor<1x1xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (tensor<1x800xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.where %c, %a, %b : (tensor<800xi1>, tensor<f32>, tensor<1x1xf32>) -> tensor<1x800xf32>
  return %r : tensor<1x800xf32>
}

// CHECK-LABEL: @lerp_slices_the_whole_operand(
// CHECK: spmd.local_slice %arg0 sharded <[{}, {"x"}]>
// CHECK: spmd.mul %arg2, {{.*}} sharded <[{}, {"x"}]>
func.func @lerp_slices_the_whole_operand(
    %a: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %b: tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %w: tensor<f32> {spmd.sharding = #spmd.sharding<[]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.lerp %a, %b, %w
      : (tensor<800x400xf32>, tensor<800x400xf32>, tensor<f32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// A dimension of size 1 that is broadcast takes no sharding.
// CHECK-LABEL: @result_decides_open_operands(
// CHECK-SAME: %arg0: {{[^%]*}}<[{"x"}, {}]>
// CHECK-SAME: %arg1: {{[^%]*}}<[{}, {}]>
// CHECK: spmd.add {{.*}} sharded <[{"x"}, {}]>
func.func @result_decides_open_operands(
    %a: tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{?}, {?}]>},
    %b: tensor<1x800xf32> {spmd.sharding = #spmd.sharding<[{?}, {?}]>})
    -> (tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x800xf32>, tensor<1x800xf32>) -> tensor<800x800xf32>
  return %r : tensor<800x800xf32>
}

// CHECK-LABEL: @broadcast_dimension_passes_no_sharding_on(
// CHECK: spmd.all_gather %arg1 over ["x"]
// CHECK: spmd.add {{.*}} sharded <[{}, {}]>
func.func @broadcast_dimension_passes_no_sharding_on(
    %a: tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %b: tensor<1x800xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x800xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.add %a, %b : (tensor<800x800xf32>, tensor<1x800xf32>) -> tensor<800x800xf32>
  return %r : tensor<800x800xf32>
}

// CHECK-LABEL: @exp_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.exp {{.*}} sharded <[{"x"}, {}]>
func.func @exp_finishes_the_sum(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.exp %a : (tensor<800x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}

// CHECK-LABEL: @abs_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.abs {{.*}} sharded <[{"x"}, {}]>
func.func @abs_finishes_the_sum(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.abs %a : (tensor<800x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}

// CHECK-LABEL: @max_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.max {{.*}} sharded <[{"x"}, {}]>
func.func @max_finishes_the_sum(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
    %b: tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.max %a, %b : (tensor<800x600xf32>, tensor<800x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}

// CHECK-LABEL: @integer_cast_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.cast {{.*}} sharded <[{"x"}, {}]>
func.func @integer_cast_finishes_the_sum(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<800x600xi32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.cast %a : (tensor<800x600xf32>) -> tensor<800x600xi32>
  return %r : tensor<800x600xi32>
}

// CHECK-LABEL: @narrowing_cast_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.cast {{.*}} sharded <[{"x"}, {}]>
func.func @narrowing_cast_finishes_the_sum(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<800x600xbf16> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.cast %a : (tensor<800x600xf32>) -> tensor<800x600xbf16>
  return %r : tensor<800x600xbf16>
}

// CHECK-LABEL: @integer_division_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.div {{.*}} sharded <[{"x"}, {}]>
func.func @integer_division_finishes_the_sum(
    %a_parts: tensor<4x800x600xi32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
    %b: tensor<800x600xi32> {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (tensor<800x600xi32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xi32>) -> tensor<800x600xi32>
  %r = spmd.div %a, %b : (tensor<800x600xi32>, tensor<800x600xi32>) -> tensor<800x600xi32>
  return %r : tensor<800x600xi32>
}

// CHECK-LABEL: @square_finishes_the_sum(
// CHECK: spmd.reduce_scatter {{.*}} over ["x"] sharded <[{"x"}, {}]>
// CHECK: spmd.mul {{.*}} sharded <[{"x"}, {}]>
func.func @square_finishes_the_sum(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %r = spmd.mul %a, %a : (tensor<800x600xf32>, tensor<800x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}

// CHECK-LABEL: @linear_ops_keep_the_sum_pending(
// CHECK: spmd.sub {{.*}} sharded <[{}, {}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @linear_ops_keep_the_sum_pending(
    %a_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
    %b_parts: tensor<4x800x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
    %c: tensor<600xf32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %a = spmd.reduce "sum" %a_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %b = spmd.reduce "sum" %b_parts dims [0] sharded <[{}, {}], sum{"x"}>
      : (tensor<4x800x600xf32>) -> tensor<800x600xf32>
  %finite = spmd.tanh %c : (tensor<600xf32>) -> tensor<600xf32>
  %scaled = spmd.mul %a, %finite : (tensor<800x600xf32>, tensor<600xf32>) -> tensor<800x600xf32>
  %three = spmd.constant dense<3.0> : tensor<f32>
  %divided = spmd.div %b, %three : (tensor<800x600xf32>, tensor<f32>) -> tensor<800x600xf32>
  %r = spmd.sub %scaled, %divided
      : (tensor<800x600xf32>, tensor<800x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}
