// No rank sends or receives more than four blocks. Taking each in the first free round needs five.
// RUN: shardc-opt %s --spmd-localize | FileCheck %s --implicit-check-not=spmd.group_
// CHECK-COUNT-4: spmd.group_permute

!t = tensor<64x64x64xf32>
spmd.mesh <["x"=2, "y"=2, "z"=2]>

func.func @main(%a: !t {spmd.sharding = #spmd.sharding<[{"x", "y"}, {"z"}, {}]>})
    -> (!t {spmd.sharding = #spmd.sharding<[{}, {"y"}, {"z", "x"}]>}) {
  return %a : !t
}
