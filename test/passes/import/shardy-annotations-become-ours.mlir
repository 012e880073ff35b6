// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

// CHECK: spmd.mesh <["x"=4, "y"=2]>
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>, sym_name = "mesh"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<[]>, sym_name = "empty"}> : () -> ()

// CHECK: @main(%arg0: tensor<8x8xf32> {spmd.frozen, spmd.name = "w", spmd.sharding = #spmd.sharding<[{"x":(1)2, ?}, {"y"}]>})
// CHECK-SAME: {spmd.sharding = #spmd.sharding<[{}, {?}], replicated{"y"}>}
func.func @main(%w: tensor<8x8xf32> {spmd.frozen, spmd.name = "w", sdy.sharding = #sdy.sharding<@mesh, [{"x":(1)2, ?}p1, {"y"}]>})
    -> (tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{}, {?}], replicated={"y"}>}) {
  // CHECK: spmd.constraint %arg0 sharded <[{"y", "x"}, {}]>
  %0 = "sdy.sharding_constraint"(%w) <{sharding = #sdy.sharding<@mesh, [{"y", "x"}, {}]>}> : (tensor<8x8xf32>) -> tensor<8x8xf32>
  // CHECK: %[[NEGATED:.*]] = spmd.neg
  // CHECK: spmd.constraint %[[NEGATED]] sharded <[{}, {}], sum{"x"}>
  %1 = "stablehlo.negate"(%0) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{}, {}], unreduced={"x"}>]>} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}
