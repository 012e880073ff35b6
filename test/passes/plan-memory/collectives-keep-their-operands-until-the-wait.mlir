// RUN: shardc-opt %s --spmd-plan-memory | FileCheck %s
// RUN: shardc-opt %s --spmd-lower-to-runtime | FileCheck %s --check-prefix=STEPS

!share = tensor<8x16xf32, #spmd.extent<[16{"x"}, 16]>>
!whole = tensor<16x16xf32>

module attributes {spmd.stage = "fused"} {
  spmd.mesh <["x"=2]>

  // Without the wait, the log-softmax would overwrite what the gather is still reading.
  // CHECK: spmd.softmax {{.*}}["arena", 0, [[SENT:[0-9]+]]]
  // CHECK: spmd.log_softmax
  // CHECK-NOT: ["arena", 0, [[SENT]]]
  // CHECK: spmd.wait

  // STEPS: @shardc_rt_all_gather(%arg0
  // STEPS: @shardc_rt_log_softmax(%arg0
  // STEPS: @shardc_rt_wait(%arg0
  // STEPS: async\22:true{{.*}}launch\22:1}
  func.func @main(%x: !share) -> !share {
    %sent = spmd.softmax %x dim 1 : (!share) -> !share
    %launched = spmd.all_gather %sent over ["x"] : (!share) -> !whole
    %between = spmd.log_softmax %sent dim 1 : (!share) -> !share
    %all = spmd.wait %launched : (!whole) -> !whole
    %r = spmd.matmul "mk,kn->mn" %between, %all : (!share, !whole) -> !share
    return %r : !share
  }
}
