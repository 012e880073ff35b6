// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

func.func @main(%x: tensor<i32>, %limit: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  // CHECK: %[[LOOP:.*]] = spmd.while(%arg0)
  %0:2 = "stablehlo.while"(%x, %limit) ({
  ^bb0(%i: tensor<i32>, %n: tensor<i32>):
    // CHECK: spmd.compare "lt" %{{.*}}, %arg1
    %1 = "stablehlo.compare"(%i, %n) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
    "stablehlo.return"(%1) : (tensor<i1>) -> ()
  }, {
  ^bb0(%i: tensor<i32>, %n: tensor<i32>):
    %1 = "stablehlo.add"(%i, %i) : (tensor<i32>, tensor<i32>) -> tensor<i32>
    "stablehlo.return"(%1, %n) : (tensor<i32>, tensor<i32>) -> ()
  }) : (tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
  // CHECK: return %[[LOOP]], %arg1
  return %0#0, %0#1 : tensor<i32>, tensor<i32>
}
