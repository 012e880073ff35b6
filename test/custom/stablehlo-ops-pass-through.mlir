// RUN: shardc-opt %s --spmd-import-stablehlo | FileCheck %s

!x = tensor<8x4xf32>
!c = tensor<8x3xcomplex<f32>>
module attributes {spmd.rules = {mine = "...d->...d whole(d)", total = "ab->b sum"}} {
func.func @main(%x: !x, %w: tensor<2x3xf32>) -> (tensor<8x3xf32>, !x, tensor<8x3xf32>, !x) {
  // A complex tensor is carried as pairs, also through a call.
  // CHECK: %[[PAIRS:.*]] = spmd.custom "stablehlo.fft"(%arg0) rule "a_->a__" {needs_framework
  // CHECK-SAME: -> tensor<8x3x2xf32>
  // CHECK: spmd.custom "stablehlo.abs"(%[[PAIRS]]) rule "ab_->ab"
  %0 = call @fft(%x) : (!x) -> !c
  %1 = "stablehlo.abs"(%0) : (!c) -> tensor<8x3xf32>

  // CHECK: spmd.custom "mine"(%arg0) rule "...d->...d whole(d)" {options = {n = 3 : i64}
  %2 = "stablehlo.custom_call"(%x) <{call_target_name = "mine"}> {mhlo.backend_config = {n = 3}} : (!x) -> !x

  // CHECK: spmd.custom "theirs"(%arg0, %arg1) rule "a(bc),c_->a_ sum b=2 whole(b) c=2"
  %3 = "stablehlo.custom_call"(%x, %w) <{call_target_name = "theirs"}> {sdy.sharding_rule =
      #sdy.op_sharding_rule<([i, jk], [k, l])->([i, l]) {i=8, j=2, k=2, l=3} reduction={k} permutation={l}, custom>}
      : (!x, tensor<2x3xf32>) -> tensor<8x3xf32>

  // The kernel's grid covers the whole tensor, whatever the rule says.
  // CHECK: spmd.custom "mosaic_gpu_v2"(%arg0) {
  %4 = "stablehlo.custom_call"(%x) <{call_target_name = "mosaic_gpu_v2"}> {sdy.sharding_rule =
      #sdy.op_sharding_rule<([i, j])->([i, j]) {i=8, j=4}>} : (!x) -> !x
  return %1, %2, %3, %4 : tensor<8x3xf32>, !x, tensor<8x3xf32>, !x
}

// The bits of 8-bit floats cannot be added up.
// CHECK: spmd.custom "total"(%arg0) rule "ab->b" {{.*}} -> tensor<4xui8>
func.func @narrow(%x: !x) -> tensor<4xf32> {
  %0 = "stablehlo.custom_call"(%x) <{call_target_name = "total"}> : (!x) -> tensor<4xf8E8M0FNU>
  %1 = "stablehlo.convert"(%0) : (tensor<4xf8E8M0FNU>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

func.func private @fft(%x: !x) -> !c {
  %0 = "stablehlo.fft"(%x) <{fft_length = array<i64: 4>, fft_type = #stablehlo<fft_type RFFT>}> : (!x) -> !c
  return %0 : !c
}
}
