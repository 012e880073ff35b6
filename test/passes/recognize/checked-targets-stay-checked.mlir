// PyTorch's gather refuses a bad index, so the loss that replaces it does too.
// RUN: shardc-opt %s --spmd-recognize | FileCheck %s

!logits = tensor<4x10xf32>

// CHECK: spmd.cross_entropy "none" %arg0, %arg1 {out_of_range = "error"}
func.func @main(%x: !logits, %targets: tensor<4xi64>) -> tensor<4xf32> {
  %logs = spmd.log_softmax %x dim 1 : (!logits) -> !logits
  %picked = spmd.gather "tv,t->t" %logs, %targets : (!logits, tensor<4xi64>) -> tensor<4xf32>
  return %picked : tensor<4xf32>
}
