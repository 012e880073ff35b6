// RUN: shardc-opt %s --spmd-export-stablehlo --target=cuda --split-input-file | FileCheck %s

// XLA's ragged dot multiplies every row by every group. With few rows that costs less than a loop.
// CHECK-LABEL: func.func @few
// CHECK-NOT: stablehlo.while
// CHECK: chlo.ragged_dot
spmd.mesh <["x"=1]>
func.func @few(%x: tensor<32x2048xbf16>, %w: tensor<64x2048x768xbf16>, %groups: tensor<32xi32>)
    -> tensor<32x768xbf16> {
  %y = spmd.grouped_matmul %x, %w by %groups
      : (tensor<32x2048xbf16>, tensor<64x2048x768xbf16>, tensor<32xi32>) -> tensor<32x768xbf16>
  return %y : tensor<32x768xbf16>
}

// -----

// A rank has 8 of the 64 groups, and so an eighth of the rows. A block is half of a group.
// CHECK-LABEL: func.func @many
// CHECK-NOT: chlo.ragged_dot
// CHECK: stablehlo.while
// CHECK: stablehlo.dot_general{{.*}}(tensor<512x2048xbf16>, tensor<2048x768xbf16>)
!x = tensor<65536x2048xbf16>
!y = tensor<65536x768xbf16>
!w = tensor<64x2048x768xbf16>
spmd.mesh <["x"=8]>
func.func @many(%x: !x, %w: !w {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>},
                %groups: tensor<65536xi32>)
    -> (!y {spmd.sharding = #spmd.sharding<[{}, {}], sum{"x"}>}) {
  %y = spmd.grouped_matmul %x, %w by %groups : (!x, !w, tensor<65536xi32>) -> !y
  return %y : !y
}
