// REQUIRES: cuda-emulated
// RUN: not shardc check %s --target cuda 2>&1 | FileCheck %s
// Only rank 0 has a head, and it is too deep for the kernel. Rank 1 is by then in a collective.
spmd.mesh <["x"=2]>

!x = tensor<1x2x2048xf32>

func.func @main(%x: !x {spmd.sharding = #spmd.sharding<[{"x"}, {}, {}]>})
    -> (!x {spmd.sharding = #spmd.sharding<[{}, {}, {}]>}) {
  // CHECK: .mlir:[[@LINE+1]]:{{.*}} attention on rank 0: attention heads of 2048 and 2048 elements need
  %0:2 = spmd.attention "hsd,htd,hte->hse" %x, %x, %x scale 1.0
      sharded <[{"x"}, {}, {}]>, <[{"x"}, {}]> : (!x, !x, !x) -> (!x, tensor<1x2xf32>)
  return %0#0 : !x
}
