// On 3 ranks, 224 rows end at 75 and 150, and 32 windows of 7 rows at 77 and 154. So a rank sends
// two rows there and four back, although the 384 columns could be sharded evenly.
// RUN: shardc explain %s | FileCheck %s
// CHECK-NOT: all_
// CHECK: per rank and call: 9.00 KiB sent in 2 collectives

!rows = tensor<224x384xf32>
!windows = tensor<32x7x384xf32>
spmd.mesh <["x"=3]>
func.func @main(%x: !rows {spmd.sharding = #spmd.sharding<[{"x"}, {}]>})
    -> (!rows {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}) {
  %windows = spmd.reshape %x : (!rows) -> !windows
  %weights = spmd.softmax %windows dim 1 : (!windows) -> !windows
  %y = spmd.reshape %weights : (!windows) -> !rows
  return %y : !rows
}
