// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

// CHECK: %[[CHOSEN:.*]] = spmd.case
// CHECK: %[[NEGATED:.*]] = spmd.neg %arg1
// CHECK-NEXT: spmd.yield %[[NEGATED]]
// CHECK: spmd.yield %arg1
// CHECK: return %[[CHOSEN]]
func.func @main(%index: tensor<i32>, %x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "stablehlo.case"(%index) ({
    %1 = "stablehlo.negate"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    "stablehlo.return"(%1) : (tensor<4xf32>) -> ()
  }, {
    "stablehlo.return"(%x) : (tensor<4xf32>) -> ()
  }) : (tensor<i32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
