// RUN: shardc-opt %s --target cuda --spmd-overlap | FileCheck %s
spmd.mesh <["dp"=2]>

!x = tensor<8192x2048xf32>
!w = tensor<2048x2048xf32>
#rows = #spmd.sharding<[{"dp"}, {}]>

// The update that uses the sum moves with its wait.
// CHECK: %[[SUM:.*]] = spmd.reduce_scatter
// CHECK-NEXT: spmd.matmul "mk,kn->mn"
// CHECK-NEXT: %[[DONE:.*]] = spmd.wait %[[SUM]]
// CHECK-NEXT: spmd.kernel{{.*}}%[[DONE]]
func.func @main(%x: !x {spmd.sharding = #rows}, %dy: !x {spmd.sharding = #rows},
                %w: !w {spmd.sharding = #rows}, %next: !w {spmd.sharding = #spmd.sharding<[{}, {}]>})
    -> (!w {spmd.updates = 2}, !x {spmd.sharding = #rows}) {
  %dw = spmd.einsum "mk,mn->kn" %x, %dy : (!x, !x) -> !w
  %step = spmd.tanh %dw : (!w) -> !w
  %new = spmd.sub %w, %step : (!w, !w) -> !w
  %dx = spmd.einsum "mk,kn->mn" %dy, %next : (!x, !w) -> !x
  return %new, %dx : !w, !x
}
