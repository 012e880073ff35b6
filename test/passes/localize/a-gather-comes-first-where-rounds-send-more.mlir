// Halves and thirds of the columns overlap unevenly, so six padded rounds would send 288 KiB.
// RUN: shardc-opt %s --spmd-localize | FileCheck %s --implicit-check-not=spmd.group_
// CHECK: spmd.group_all_gather {{.*}} over <{"y"}>
// CHECK: spmd.group_all_to_all {{.*}} over <{"x"}>

!t = tensor<384x384xf32>
spmd.mesh <["x"=3, "y"=2]>

func.func @main(%a: !t {spmd.sharding = #spmd.sharding<[{"x"}, {"y"}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{}, {"x"}]>}) {
  return %a : !t
}
