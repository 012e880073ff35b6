// Gathering %x and %y would send far less than reducing their product, but each rank would then
// compute all 134 MFLOP of it. At a GPU's peak rate that looks free.
// RUN: shardc explain %s --target cuda | FileCheck %s
// CHECK: per rank and call: {{.*}} 33.6 MFLOP

!x = tensor<64x1024xf32>
!w = tensor<1024x1024xf32>
#rows = #spmd.sharding<[{"dp"}, {}]>
spmd.mesh <["dp"=4]>

func.func @main(%x: !x {spmd.sharding = #rows}, %y: !x {spmd.sharding = #rows})
    -> (!w {spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %w = spmd.einsum "ta,tb->ab" %x, %y : (!x, !x) -> !w
  return %w : !w
}
