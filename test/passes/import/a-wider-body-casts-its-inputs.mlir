// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

// CHECK: %[[WIDE:.*]] = spmd.cast %arg0 : (tensor<300xi8>) -> tensor<300xi32>
// CHECK: spmd.reduce "sum" %[[WIDE]]
func.func @main(%x: tensor<300xi8>, %start: tensor<i8>) -> tensor<i32> {
  %0 = "stablehlo.reduce"(%x, %start) <{dimensions = array<i64: 0>}> ({
  ^body(%a: tensor<i32>, %b: tensor<i32>):
    %sum = "stablehlo.add"(%a, %b) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "stablehlo.return"(%sum) : (tensor<i32>) -> ()
  }) : (tensor<300xi8>, tensor<i8>) -> tensor<i32>
  return %0 : tensor<i32>
}
