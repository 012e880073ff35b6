// RUN: shardc-opt %s --spmd-import-stablehlo --spmd-simplify | FileCheck %s

// CHECK: spmd.exp %arg0
// CHECK: %[[LATER:.*]] = spmd.barrier %arg0
// CHECK: spmd.exp %[[LATER]]
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = "stablehlo.exponential"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = "stablehlo.optimization_barrier"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = "stablehlo.exponential"(%1) : (tensor<4xf32>) -> tensor<4xf32>
  return %0, %2 : tensor<4xf32>, tensor<4xf32>
}
