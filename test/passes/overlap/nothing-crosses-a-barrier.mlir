// RUN: shardc-opt %s --target cuda --spmd-overlap | FileCheck %s --implicit-check-not=spmd.wait
spmd.mesh <["dp"=2]>

!x = tensor<4096x2048xbf16>
!w = tensor<2048x2048xbf16>
#rows = #spmd.sharding<[{"dp"}, {}]>

// CHECK: spmd.matmul
// CHECK-NEXT: spmd.barrier
// CHECK-NEXT: spmd.all_gather %arg2
func.func @main(%x: !x {spmd.sharding = #rows}, %w1: !w {spmd.sharding = #rows},
                %w2: !w {spmd.sharding = #rows}) -> (!x {spmd.sharding = #rows}) {
  %0 = spmd.einsum "mk,kn->mn" %x, %w1 : (!x, !w) -> !x
  %held = spmd.barrier %0 : (!x) -> !x
  %1 = spmd.einsum "mk,kn->mn" %held, %w2 : (!x, !w) -> !x
  return %1 : !x
}
