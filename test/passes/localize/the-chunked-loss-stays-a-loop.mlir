// RUN: env SHARDC_THRESHOLDS=logits_bytes=8192,unrolled_chunks=0 shardc-opt %s --spmd-localize \
// RUN:   | shardc-opt | FileCheck %s --implicit-check-not=512x251 --implicit-check-not=cross_entropy

// The rank's classes are found once, and each chunk combines its statistics in one launch.
// CHECK: spmd.rank
// CHECK: spmd.iota {{.*}} -> tensor<251xi64>
// CHECK: spmd.while
// CHECK-NOT: spmd.group_
// CHECK: spmd.group_all_gather {{.*}}x3xf32>)
// CHECK-NOT: spmd.group_
// CHECK: spmd.yield

!h = tensor<512x16xf32>
!w = tensor<1001x16xf32>
!logits = tensor<512x1001xf32>
#rows = #spmd.sharding<[{"x"}, {}]>
spmd.mesh <["x"=4]>
func.func @main(%h: !h {spmd.sharding = #spmd.sharding<[{}, {}]>}, %w: !w {spmd.sharding = #rows},
                %targets: tensor<512xi32>) -> (tensor<f32>, !w {spmd.sharding = #rows}) {
  %logits = spmd.einsum "td,vd->tv" %h, %w : (!h, !w) -> !logits
  %loss, %lse = spmd.cross_entropy "mean" %logits, %targets
      : (!logits, tensor<512xi32>) -> (tensor<f32>, tensor<512xf32>)
  %dw = spmd.gradient %loss wrt %w : (tensor<f32>, !w) -> !w
  return %loss, %dw : tensor<f32>, !w
}
