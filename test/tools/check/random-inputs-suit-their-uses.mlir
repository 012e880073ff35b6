// Indices stay in range, also after an offset, and what goes into a root is positive.

// RUN: shardc check %s | FileCheck %s
// CHECK: agrees {{.*}} result0
// CHECK: agrees {{.*}} result1

spmd.mesh <["x"=2]>
!table = tensor<5x4xf32>
!ids = tensor<64xi32>
!rows = tensor<64x4xf32>

func.func @main(%table: !table {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}, %ids: !ids,
                %variance: !table) -> (!rows, !table {spmd.updates = 2}) {
  %two = spmd.constant dense<2> : tensor<i32>
  %shifted = spmd.add %ids, %two : (!ids, tensor<i32>) -> !ids
  %rows = spmd.embedding %table, %shifted : (!table, !ids) -> !rows
  %deviation = spmd.sqrt %variance : (!table) -> !table
  return %rows, %deviation : !rows, !table
}
