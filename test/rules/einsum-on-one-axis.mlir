// Einsum keeps the cuts of its operands, and leaves a sum pending where it contracts one.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>

// CHECK-LABEL: @columns(
// CHECK: spmd.einsum {{.*}} sharded <[{}, {"x"}]>
func.func @columns(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// CHECK-LABEL: @rows(
// CHECK: spmd.einsum {{.*}} sharded <[{"x"}, {}]>
func.func @rows(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// CHECK-LABEL: @contraction_stays_pending(
// CHECK: spmd.einsum {{.*}} sharded <[{}, {}], sum{"x"}>
func.func @contraction_stays_pending(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>}) {
  %r = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// CHECK-LABEL: @contraction_is_finished_for_a_whole_result(
// CHECK: spmd.einsum {{.*}} sharded <[{}, {}], sum{"x"}>
// CHECK: spmd.all_reduce {{.*}} over ["x"] sharded <[{}, {}]>
func.func @contraction_is_finished_for_a_whole_result(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %r = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// CHECK-LABEL: @conflict_gathers_the_cheaper_operand(
// CHECK: spmd.all_gather %arg1 over ["x"] sharded <[{}, {}]>
// CHECK: spmd.einsum {{.*}} sharded <[{"x"}, {}]>
func.func @conflict_gathers_the_cheaper_operand(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}

// CHECK-LABEL: @transposed_operands(
// CHECK: spmd.einsum {{.*}} sharded <[{}, {"x"}]>
func.func @transposed_operands(
    %a: tensor<1200x800xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %b: tensor<400x1200xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (tensor<400x800xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  %r = spmd.einsum "km,nk->nm" %a, %b
      : (tensor<1200x800xf32>, tensor<400x1200xf32>) -> tensor<400x800xf32>
  return %r : tensor<400x800xf32>
}

// CHECK-LABEL: @batch(
// CHECK: spmd.einsum {{.*}} sharded <[{"x"}, {}, {}]>
func.func @batch(
    %a: tensor<600x800x1200xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
    %b: tensor<600x1200x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (tensor<600x800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>}) {
  %r = spmd.einsum "bmk,bkn->bmn" %a, %b
      : (tensor<600x800x1200xf32>, tensor<600x1200x400xf32>) -> tensor<600x800x400xf32>
  return %r : tensor<600x800x400xf32>
}

// CHECK-LABEL: @three_operands(
// CHECK: spmd.einsum {{.*}} sharded <[{}, {"x"}]>
// CHECK: spmd.einsum {{.*}} sharded <[{}, {}], sum{"x"}>
func.func @three_operands(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>},
    %c: tensor<400x600xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<800x600xf32> {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>}) {
  %r = spmd.einsum "mk,kj,jn->mn" %a, %b, %c
      : (tensor<800x1200xf32>, tensor<1200x400xf32>, tensor<400x600xf32>) -> tensor<800x600xf32>
  return %r : tensor<800x600xf32>
}

// CHECK-LABEL: @result_decides_open_operands(
// CHECK-SAME: %arg0: {{[^%]*}}<[{"x"}, {}]>
// CHECK-SAME: %arg1: {{[^%]*}}<[{}, {}]>
// CHECK: spmd.einsum {{.*}} sharded <[{"x"}, {}]>
func.func @result_decides_open_operands(
    %a: tensor<800x1200xf32> {spmd.sharding = #spmd.sharding<[{?}, {?}]>},
    %b: tensor<1200x400xf32> {spmd.sharding = #spmd.sharding<[{?}, {?}]>})
    -> (tensor<800x400xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %r = spmd.einsum "mk,kn->mn" %a, %b
      : (tensor<800x1200xf32>, tensor<1200x400xf32>) -> tensor<800x400xf32>
  return %r : tensor<800x400xf32>
}
