// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

// CHECK: spmd.custom "crop"(%arg0) rule "a_->a_"
func.func @main(%x: tensor<4x8xf32>) -> tensor<4x6xf32> {
  %0 = "stablehlo.custom_call"(%x) <{call_target_name = "crop"}>
      {sdy.sharding_rule = #sdy.op_sharding_rule<([i, j])->([i, j]) {i=4, j=8}, custom>}
      : (tensor<4x8xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}
