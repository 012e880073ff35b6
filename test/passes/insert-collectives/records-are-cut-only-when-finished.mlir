// RUN: shardc-opt %s --spmd-insert-collectives | FileCheck %s

!rows = tensor<8x64xf32>
!records = tensor<8x3xf32>
#columns = #spmd.sharding<[{}, {"x"}]>
#fields = #spmd.sharding<[{}, {"y"}]>
spmd.mesh <["x"=2, "y"=3]>

// CHECK-LABEL: @closed(
// CHECK: spmd.all_reduce {{.*}} sharded <[{}, {}]>
// CHECK: spmd.local_slice {{.*}} sharded <[{}, {"y"}]>
func.func @closed(%a: !rows {spmd.sharding = #columns}) -> (!records {spmd.sharding = #fields}) {
  %y = spmd.moments %a sharded <[{}, {}], moments{"x"}> : (!rows) -> !records
  return %y : !records
}

// CHECK-LABEL: @open(
// CHECK: spmd.all_reduce {{.*}} sharded <[{}, {}]>
// CHECK: spmd.local_slice {{.*}} sharded <[{}, {"y"}]>
func.func @open(%a: !rows {spmd.sharding = #columns}) -> (!records {spmd.sharding = #fields}) {
  %y = spmd.moments %a sharded <[{}, {?}], moments{"x"}> : (!rows) -> !records
  return %y : !records
}
