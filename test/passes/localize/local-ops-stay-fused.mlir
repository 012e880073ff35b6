// RUN: shardc-opt %s --spmd-localize | shardc-opt | FileCheck %s --implicit-check-not=spmd.einsum

!x = tensor<8x512x16xf32>
!lse = tensor<8x512xf32>
#heads = #spmd.sharding<[{"x"}, {}, {}]>
#positions = #spmd.sharding<[{}, {"x"}, {}]>
#whole = #spmd.sharding<[{}, {}, {}]>
spmd.mesh <["x"=4]>

// CHECK-LABEL: @heads
// CHECK-NOT: spmd.rank
// CHECK: %[[X:.*]] = spmd.layer_norm %arg0
// CHECK: spmd.attention "hsd,htd,hte->hse" %[[X]], %arg1, %arg1 scale {{.*}} causal "st"
// CHECK: spmd.softmax
// CHECK: spmd.softmax_backward
// CHECK: spmd.attention_backward
func.func @heads(%x: !x {spmd.sharding = #heads}, %k: !x {spmd.sharding = #heads}) -> !x {
  %q = spmd.layer_norm %x epsilon 1.0e-5 : (!x) -> !x
  %y, %lse = spmd.attention "hsd,htd,hte->hse" %q, %k, %k scale 0.25 causal "st"
      : (!x, !x, !x) -> (!x, !lse)
  %p = spmd.softmax %y dim 2 : (!x) -> !x
  %loss = spmd.reduce "max" %p dims [0, 1, 2] : (!x) -> tensor<f32>
  %dk = spmd.gradient %loss wrt %k : (tensor<f32>, !x) -> !x
  return %dk : !x
}

// CHECK-LABEL: @queries
// CHECK: %[[START:.*]] = spmd.mul
// CHECK: spmd.attention {{.*}} %arg0, %arg1, %arg1, %[[START]] scale
func.func @queries(%q: !x {spmd.sharding = #positions}, %k: !x {spmd.sharding = #whole})
    -> (!x {spmd.sharding = #positions}) {
  %y, %lse = spmd.attention "hsd,htd,hte->hse" %q, %k, %k scale 0.25 causal "st"
      : (!x, !x, !x) -> (!x, !lse)
  return %y : !x
}

// CHECK-LABEL: @keys
// CHECK: %[[BACK:.*]] = spmd.neg
// CHECK: spmd.attention {{.*}} %arg0, %arg1, %arg1, %[[BACK]] scale
// CHECK: spmd.group_all_gather {{.*}} (tensor<8x2x18xf32>)
!q = tensor<8x2x16xf32>
func.func @keys(%q: !q {spmd.sharding = #whole}, %k: !x {spmd.sharding = #positions})
    -> (!q {spmd.sharding = #whole}) {
  %y, %lse = spmd.attention "hsd,htd,hte->hse" %q, %k, %k scale 0.25 causal "st"
      : (!q, !x, !x) -> (!q, tensor<8x2xf32>)
  return %y : !q
}
