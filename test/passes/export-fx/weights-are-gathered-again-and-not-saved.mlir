// RUN: env SHARDC_THRESHOLDS=near_positions=0 shardc-opt %s --keep-budget=1 --spmd-export-fx | FileCheck %s

// The shard is saved, and the loss's all-reduce is not launched with the bias's.
// CHECK:      "saved": [
// CHECK-NOT:  "shape": [64, 64]
// CHECK:      "shape": [32, 64], "argument": 1}
// CHECK-NOT:  "shape": [64, 64]
// CHECK:      "forward": [
// CHECK:      all_gather_into_tensor_coalesced
// CHECK:      ".addmm"
// CHECK-NOT:  "torch.mm"
// CHECK:      all_reduce_coalesced", {{\[\["%[0-9]+"\]}}, "sum"
// CHECK-NOT:  "torch.mm"
// CHECK:      "backward": [
// CHECK:      all_gather_into_tensor_coalesced
// CHECK:      "aten.tanh_backward"
// CHECK:      all_reduce_coalesced", {{\[\["%[0-9]+"\]}}, "sum"

spmd.mesh <["dp"=2]>
!x = tensor<4096x64xf32>
!w = tensor<64x64xf32>
!b = tensor<64xf32>
!s = tensor<f32>
#rows = #spmd.sharding<[{"dp"}, {}]>
#whole = #spmd.sharding<[{}]>
func.func @main(%x: !x {spmd.sharding = #rows}, %w: !w {spmd.sharding = #rows},
                %b: !b {spmd.sharding = #whole}, %g: !s {spmd.backward})
    -> (!s, !x {spmd.backward, spmd.sharding = #rows}, !b {spmd.backward, spmd.sharding = #whole}) {
  %h = spmd.einsum "td,nd->tn" %x, %w : (!x, !w) -> !x
  %a = spmd.add %h, %b : (!x, !b) -> !x
  %y = spmd.tanh %a : (!x) -> !x
  %loss = spmd.reduce "sum" %y dims [0, 1] : (!x) -> !s
  %scaled = spmd.mul %loss, %g : (!s, !s) -> !s
  %dx, %db = spmd.gradient %scaled wrt %x, %b : (!s, !x, !b) -> (!x, !b)
  return %loss, %dx, %db : !s, !x, !b
}
