// RUN: shardc-opt %s --spmd-localize | FileCheck %s --implicit-check-not=spmd.group_ --implicit-check-not=spmd.softmax

#columns = #spmd.sharding<[{}, {"x"}]>
spmd.mesh <["x"=4]>

// CHECK-LABEL: @few_rows
// CHECK: spmd.group_all_gather {{.*}} (tensor<8x2xf32>) -> tensor<32x2xf32>
!few = tensor<8x4096xf32>
func.func @few_rows(%a: !few {spmd.sharding = #columns}) -> (!few {spmd.sharding = #columns}) {
  %p = spmd.softmax %a dim 1 : (!few) -> !few
  return %p : !few
}

// Each rank merges a quarter of the rows, so the bytes are those of an all-reduce.
// CHECK-LABEL: @many_rows
// CHECK: spmd.group_all_to_all {{.*}} (tensor<65536x2xf32>)
// CHECK: spmd.group_all_gather {{.*}} (tensor<16384x2xf32>)
!many = tensor<65536x4096xf32>
func.func @many_rows(%a: !many {spmd.sharding = #columns}) -> (!many {spmd.sharding = #columns}) {
  %p = spmd.softmax %a dim 1 : (!many) -> !many
  return %p : !many
}

// Floats travel as integers, of which NaN is the largest.
// CHECK-LABEL: @maximum
// CHECK: spmd.group_all_reduce "max" {{.*}} (tensor<8xi32>)
func.func @maximum(%a: !few {spmd.sharding = #columns})
    -> (tensor<8xf32> {spmd.sharding = #spmd.sharding<[{}]>}) {
  %m = spmd.reduce "max" %a dims [1] : (!few) -> tensor<8xf32>
  return %m : tensor<8xf32>
}
