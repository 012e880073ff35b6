// RUN: shardc-opt %s --spmd-localize | shardc-opt | FileCheck %s --implicit-check-not=spmd.group_

spmd.mesh <["x"=4, "y"=2]>

// The gathered dimension goes first, so the large tensor needs only a plain transpose.
// CHECK-LABEL: @gather
// CHECK-NEXT: spmd.transpose {{.*}} -> tensor<3x5xf32>
// CHECK-NEXT: spmd.group_all_gather %0 over <{"x"}> : (tensor<3x5xf32>) -> tensor<12x5xf32>
// CHECK-NEXT: spmd.transpose {{.*}} -> tensor<5x12xf32>
// CHECK-NEXT: return
func.func @gather(%a: tensor<5x12xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>})
    -> (tensor<5x12xf32> {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  return %a : tensor<5x12xf32>
}

// CHECK-LABEL: @uneven_gather
// CHECK: spmd.group_all_gather {{.*}} (tensor<3xf32>) -> tensor<12xf32>
// CHECK: spmd.slice {{.*}} -> tensor<1x10x1xf32>
func.func @uneven_gather(%a: tensor<10xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<10xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  return %a : tensor<10xf32>
}

// Groups are always in the order of the ranks, and a transpose gives the sharding's order.
// CHECK-LABEL: @minor_axis_first
// CHECK: spmd.group_all_gather %arg0 over <{"x", "y"}>
// CHECK: spmd.transpose {{.*}} (tensor<4x2x3xf32>) -> tensor<2x4x3xf32>
func.func @minor_axis_first(%a: tensor<24xf32> {spmd.sharding = #spmd.sharding<[{"y", "x"}]>})
    -> (tensor<24xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  return %a : tensor<24xf32>
}

// CHECK-LABEL: @sub_axis
// CHECK: spmd.group_all_gather %arg0 over <{"x":(2)2}> : (tensor<2xf32>) -> tensor<4xf32>
func.func @sub_axis(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<8xf32> {spmd.sharding = #spmd.sharding<[{"x":(1)2}]>}) {
  return %a : tensor<8xf32>
}

// CHECK-LABEL: @all_to_all
// CHECK: spmd.group_all_to_all {{.*}} over <{"x"}>
func.func @all_to_all(%a: tensor<8x8xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (tensor<8x8xf32> {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  return %a : tensor<8x8xf32>
}

// CHECK-LABEL: @heads
// CHECK: spmd.gather {{.*}} (tensor<3x4x192xf32>, tensor<i64>) -> tensor<3x192xf32>
func.func @heads(%a: tensor<2304xf32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<2304xf32> {spmd.sharding = #spmd.sharding<[3*12{"x"}*64]>}) {
  return %a : tensor<2304xf32>
}

// CHECK-LABEL: @pending
// CHECK: %[[FIRST:.*]] = spmd.compare "eq"
// CHECK: spmd.where %[[FIRST]], %arg0
func.func @pending(%a: tensor<8xf32> {spmd.sharding = #spmd.sharding<[{}]>})
    -> (tensor<8xf32> {spmd.sharding = #spmd.sharding<[{}], sum{"y"}>}) {
  return %a : tensor<8xf32>
}

// CHECK-LABEL: @booleans
// CHECK: spmd.group_all_gather {{.*}} (tensor<2xui8>) -> tensor<8xui8>
func.func @booleans(%a: tensor<8xi1> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (tensor<8xi1> {spmd.sharding = #spmd.sharding<[{}]>}) {
  return %a : tensor<8xi1>
}
