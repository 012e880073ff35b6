// RUN: shardc-opt %s --spmd-partition | FileCheck %s --implicit-check-not=all_ --implicit-check-not=reduce_scatter

spmd.mesh <["dp"=4]>
!x = tensor<32x64x56x56xf32>
!channels = tensor<64x1x1xf32>
!kept = tensor<1x64x1x1xf32>

// CHECK: spmd.moments %arg0 dims [0, 2, 3]
// CHECK: spmd.all_reduce {{.*}} -> tensor<64x3xf32>
// CHECK: spmd.all_reduce {{.*}} -> (tensor<1x64x1x1xf32>, tensor<1x64x1x1xf32>)
func.func @main(%x: !x {spmd.sharding = #spmd.sharding<[{"dp"}, {}, {}, {}]>},
                %gain: !channels, %bias: !channels)
    -> (!x, !channels {spmd.sharded_like = 1}, !channels {spmd.sharded_like = 2}) {
  %y:3 = spmd.normalize %x, %gain, %bias dims [0, 2, 3] epsilon 1.0e-5
      : (!x, !channels, !channels) -> (!x, !kept, !kept)
  %sines = spmd.sin %y#0 : (!x) -> !x
  %loss = spmd.reduce "sum" %sines dims [0, 1, 2, 3] : (!x) -> tensor<f32>
  %d:3 = spmd.gradient %loss wrt %x, %gain, %bias
      : (tensor<f32>, !x, !channels, !channels) -> (!x, !channels, !channels)
  return %d#0, %d#1, %d#2 : !x, !channels, !channels
}
