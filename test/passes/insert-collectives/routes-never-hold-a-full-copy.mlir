// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s --implicit-check-not='over ['

!t = tensor<512x512xf32>
spmd.mesh <["x"=2, "y"=4]>

// CHECK-LABEL: @swap
// CHECK: spmd.permute %arg0 over ["x", "y"] sharded <[{"y"}, {"x"}]>
func.func @swap(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{"y"}, {"x"}]>}) {
  return %a : !t
}

// CHECK-LABEL: @slice_first
// CHECK: spmd.local_slice %arg0 sharded <[{"x"}, {"y"}]>
// CHECK: spmd.all_gather {{.*}} over ["x"] sharded <[{}, {"y"}]>
func.func @slice_first(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{}, {"y"}]>}) {
  return %a : !t
}

// CHECK-LABEL: @scatter_first
// CHECK: spmd.reduce_scatter %arg0 over ["y"] sharded <[{"x"}, {"y"}]>
// CHECK: spmd.all_gather {{.*}} over ["x"] sharded <[{}, {"y"}]>
func.func @scatter_first(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {}], sum{"y"}>})
    -> (!t {spmd.sharding = #spmd.sharding<[{}, {"y"}]>}) {
  return %a : !t
}
