// RUN: shardc-opt %s --spmd-import-stablehlo --split-input-file | FileCheck %s

// The first of the largest meshes that shard something is the program's.
// One that shards nothing may have any size.
// CHECK: spmd.mesh <["x"=4, "y"=2]>
"sdy.mesh"() <{mesh = #sdy.mesh<["n"=5]>, sym_name = "idle"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<["a"=2, "b"=4]>, sym_name = "other"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
"sdy.mesh"() <{mesh = #sdy.mesh<[], device_ids=[3]>, sym_name = "single"}> : () -> ()
!t = tensor<8x8xf32>
// CHECK: %arg0: {{.*}}<[{}, {?}]>
// CHECK-SAME: %arg1: {{.*}}<[{"y"}, {}]>
// CHECK-SAME: %arg2: {{.*}}<[{"x":(2)2, "y", ?}, {}], sum{"x":(1)2}>
// CHECK-SAME: %arg3: {{.*}}<[{}, {}]>
func.func @main(%a: !t {sdy.sharding = #sdy.sharding<@idle, [{}, {?}]>},
                %b: !t {sdy.sharding = #sdy.sharding<@mesh, [{"y"}, {}]>},
                %c: !t {sdy.sharding = #sdy.sharding<@other, [{"b", ?}, {}], unreduced={"a"}>},
                %d: !t {sdy.sharding = #sdy.sharding<@single, []>}) {
  return
}

// -----

// 2 x 3 is 3 x 2 in another order of devices.
// CHECK: spmd.mesh <["x"=3, "y"=2]>
// CHECK: %arg1: {{.*}}<[{"y"}, {"x"}]>
func.func @main(%a: tensor<6xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=3, "y"=2]>, [{"x"}]>},
                %b: tensor<6x6xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2, "y"=3]>, [{"x"}, {"y"}]>}) {
  return
}

// -----

// A smaller mesh has the first devices, and the others repeat them.
// CHECK: spmd.mesh <["x"=2, "y"=4]>
// CHECK: %arg0: {{.*}}<[{"y":(2)2}]>
func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2]>, [{"x"}]>},
                %b: tensor<8xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2, "y"=4]>, [{"x"}]>}) {
  return
}
