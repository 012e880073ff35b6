// RUN: shardc-opt %s --spmd-localize | shardc-opt | FileCheck %s --check-prefixes=CHECK,ROUNDS --implicit-check-not=spmd.group_
// RUN: env SHARDC_THRESHOLDS=permute_rounds=1 shardc-opt %s --spmd-localize | FileCheck %s --check-prefixes=CHECK,TWICE --implicit-check-not=spmd.group_

spmd.mesh <["x"=2, "y"=2, "z"=4]>

// CHECK-LABEL: @swap
// CHECK: spmd.group_permute %arg0 over <{"x", "y"}> sources [0, 2, 1, 3]
func.func @swap(%a: tensor<8x8xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (tensor<8x8xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {"x"}]>}) {
  return %a : tensor<8x8xf32>
}

// CHECK-LABEL: @coarser
// CHECK: spmd.group_permute {{.*}} (tensor<4xf32>) -> tensor<4xf32>
// CHECK: spmd.group_all_gather {{.*}} (tensor<4xf32>) -> tensor<8xf32>
func.func @coarser(%a: tensor<16xf32> {spmd.sharding = #spmd.sharding<[{"z"}]>})
    -> (tensor<16xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>}) {
  return %a : tensor<16xf32>
}

// From 3, 3, 3, 1 to 3, 2, 3, 2, two ranks each lack one element.
// CHECK-LABEL: @nested
// CHECK: spmd.group_permute {{.*}} sources [-1, -1, 1, 2] : (tensor<1xf32>)
func.func @nested(%a: tensor<10xf32> {spmd.sharding = #spmd.sharding<[{"z"}]>})
    -> (tensor<10xf32> {spmd.sharding = #spmd.sharding<[{"z":(1)2, "z":(2)2}]>}) {
  return %a : tensor<10xf32>
}

// CHECK-LABEL: @rotate
// ROUNDS-COUNT-2: spmd.group_permute {{.*}} (tensor<1x64xf32>)
// TWICE: spmd.group_all_to_all
// TWICE: spmd.group_permute
func.func @rotate(%a: tensor<8x8x8xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}, {}]>})
    -> (tensor<8x8x8xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {}, {"x"}]>}) {
  return %a : tensor<8x8x8xf32>
}
