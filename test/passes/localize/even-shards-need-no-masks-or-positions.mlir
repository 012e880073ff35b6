// RUN: shardc-opt %s --spmd-localize | shardc-opt | FileCheck %s --implicit-check-not=spmd.where --implicit-check-not=spmd.rank

// CHECK: spmd.stage = "localized"
// CHECK: @main(%arg0: tensor<4x4xf32> {spmd.extent = #spmd.extent<[8{"x"}, 16{"y"}]>}
// CHECK-SAME: -> (tensor<4x6xf32> {spmd.extent = #spmd.extent<[8{"x"}, 6]>})
// CHECK-NEXT: spmd.einsum
// CHECK-NEXT: spmd.group_all_reduce "sum" %0 over <{"y"}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
// CHECK-NEXT: return

spmd.mesh <["x"=2, "y"=4]>
func.func @main(%a: tensor<8x16xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>},
                %w: tensor<16x6xf32> {spmd.sharding = #spmd.sharding<[{"y"}, {}]>})
    -> (tensor<8x6xf32> {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %y = spmd.einsum "mk,kn->mn" %a, %w : (tensor<8x16xf32>, tensor<16x6xf32>) -> tensor<8x6xf32>
  return %y : tensor<8x6xf32>
}
