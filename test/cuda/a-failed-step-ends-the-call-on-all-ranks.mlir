// REQUIRES: cuda-emulated
// RUN: not env SHARDC_EMULATOR_MEMORY=1000000 shardc check %s --target cuda 2>&1 | FileCheck %s
// Ranks 0 and 1 get no workspace. Rank 2 has no row, and is by then in the all-gather.
spmd.mesh <["x"=3]>

!x = tensor<2x4xf32>
!w = tensor<4x4xf32>

func.func @main(%x: !x {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}, %w: !w)
    -> (!x {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  // CHECK: .mlir:[[@LINE+1]]:{{.*}} matmul on rank {{0|1}}: {{[0-9]+}} bytes of scratch memory: {{.*}} out of memory
  %0 = spmd.einsum "mk,kn->mn" %x, %w sharded <[{"x"}, {}]> : (!x, !w) -> !x
  return %0 : !x
}
