// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

// The addition makes the two arguments' sizes one, with the lower of their bounds. The function is
// an entry point although it is private, since nothing calls it.
// CHECK: spmd.size "[[N:.*]]" from 1 to 16
// CHECK-NOT: spmd.size
// CHECK: func.func @main
// CHECK-SAME: -> tensor<4x?xf32, #spmd.extent<[4, [[N]]*2]>>
!x = tensor<?x4xf32, #stablehlo.bounds<64, ?>>
!y = tensor<?x4xf32, #stablehlo.bounds<16, ?>>
func.func private @main(%x: !x, %y: !y) -> tensor<4x?xf32> {
  %0 = "stablehlo.add"(%x, %y) : (!x, !y) -> !y
  %1 = "stablehlo.concatenate"(%0, %x) <{dimension = 0 : i64}> : (!y, !x) -> tensor<?x4xf32>
  %2 = "stablehlo.transpose"(%1) <{permutation = array<i64: 1, 0>}> : (tensor<?x4xf32>) -> tensor<4x?xf32>
  return %2 : tensor<4x?xf32>
}
