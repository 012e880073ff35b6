// RUN: shardc-opt %s --spmd-propagate -o %t.mlir
// RUN: tile-batch %t.mlir 16 > %t.unrolled.mlir && FileCheck %s < %t.unrolled.mlir
// RUN: env SHARDC_THRESHOLDS=unrolled_chunks=0 tile-batch %t.mlir 12 > %t.loop.mlir
// RUN: FileCheck %s --check-prefix=LOOP < %t.loop.mlir
// RUN: shardc-opt %t.unrolled.mlir --spmd-partition | FileCheck %s --check-prefix=ONCE
// RUN: shardc-opt %t.loop.mlir --spmd-partition | FileCheck %s --check-prefix=ONCE
//
// A softmax along the batch needs all rows at once.
// RUN: sed 's/= spmd.tanh %%h/= spmd.softmax %%h dim 0/' %s | shardc-opt --spmd-propagate -o %t.mixed.mlir
// RUN: not tile-batch %t.mixed.mlir 16 | FileCheck %s --check-prefix=MIXED
// MIXED: cannot be tiled
spmd.mesh <["dp"=2]>

!x = tensor<64x8xf32>
!y = tensor<64x24xf32>
!w = tensor<8x24xf32>
#rows = #spmd.sharding<[{"dp"}, {}]>
#whole = #spmd.sharding<[{}, {}]>

// A rank has 32 rows, so a tile of 16 on each of two ranks makes two tiles.
// CHECK: spmd.tanh {{.*}} -> tensor<32x24xf32>
// CHECK: spmd.barrier
// CHECK: spmd.tanh {{.*}} -> tensor<32x24xf32>
// CHECK: spmd.add {{.*}} -> tensor<8x24xf32>
// CHECK: spmd.concatenate
// CHECK-NOT: spmd.tanh

// The third tile of 12 is padded, and its padding stays out of the sum.
// LOOP: spmd.while
// LOOP: spmd.tanh {{.*}} -> tensor<24x24xf32>
// LOOP: spmd.where
// LOOP: spmd.einsum "td,tf->df"

// The gradient is reduced once, after the last tile.
// ONCE-NOT: spmd.all_reduce
// ONCE: spmd.{{concatenate|scatter}}
// ONCE: spmd.all_reduce
// ONCE-NOT: spmd.all_reduce
func.func @main(%x: !x {spmd.sharding = #rows}, %w: !w {spmd.sharding = #whole})
    -> (!y {spmd.sharding = #rows}, !w {spmd.sharding = #whole}) {
  %h = spmd.einsum "td,df->tf" %x, %w : (!x, !w) -> !y
  %y = spmd.tanh %h : (!y) -> !y
  %dw = spmd.einsum "td,tf->df" %x, %y : (!x, !y) -> !w
  return %y, %dw : !y, !w
}
