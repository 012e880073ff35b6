// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s
// RUN: shardc-opt %s --spmd-import-stablehlo --spmd-export-stablehlo | FileCheck %s --check-prefix=XLA

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "m"}> : () -> ()
!t = tensor<4xf32>
!nest = tuple<!t, tuple<!stablehlo.token, tensor<i32>>>

// CHECK: @ports(%arg0: tensor<4xf32>, %arg1: tensor<0xi1>, %arg2: tensor<i32>, %arg3: tensor<4xf32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
// CHECK-NEXT: return %arg3, %arg0, %arg1, %arg2
func.func @ports(%nest: !nest, %one: tuple<!t> {sdy.sharding = #sdy.sharding<@m, [{"x"}]>}) -> (tuple<!t>, !nest) {
  return %one, %nest : tuple<!t>, !nest
}

// CHECK: @custom_call
// CHECK: %[[RESULTS:.*]]:3 = spmd.custom "pair"(%arg0, %arg1)
// CHECK: return %[[RESULTS]]#0
// XLA: %[[TOKEN:.*]] = "stablehlo.create_token"
// XLA: "stablehlo.custom_call"(%arg0, %[[TOKEN]])
// XLA-SAME: api_version = 2 : i32, backend_config = "fast", call_target_name = "pair"
// XLA-SAME: -> (tensor<4xf32>, !stablehlo.token, tensor<i32>)
func.func @custom_call(%x: !t, %token: !stablehlo.token) -> !t {
  %0 = "stablehlo.custom_call"(%x, %token) <{api_version = 2 : i32, backend_config = "fast", call_target_name = "pair"}> : (!t, !stablehlo.token) -> !nest
  %1 = "stablehlo.get_tuple_element"(%0) <{index = 0 : i32}> : (!nest) -> !t
  return %1 : !t
}
