// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

func.func @main(%q: tensor<2x4x8xf32>, %k: tensor<2x4x8xf32>, %v: tensor<2x4x8xf32>, %g: tensor<2x4x8xf32>) -> (tensor<2x4x8xf32>, tensor<2x4x8xf32>, tensor<2x4x8xf32>, tensor<2x4x8xf32>) {
  // CHECK: %[[OUT:.*]], %[[LSE:.*]] = spmd.attention "{{.*}}" %arg0, %arg1, %arg2 scale 5.000000e-01 causal "bc"
  %half = spmd.constant dense<0.5> : tensor<f32>
  %zero = spmd.constant dense<0.0> : tensor<f32>
  %hidden = spmd.constant dense<0xFF800000> : tensor<f32>
  %query = spmd.iota dim 0 : () -> tensor<4x1xi32>
  %key = spmd.iota dim 0 : () -> tensor<4xi32>
  %seen = spmd.compare "le" %key, %query : (tensor<4xi32>, tensor<4x1xi32>) -> tensor<4x4xi1>
  %dots = spmd.einsum "hsd,htd->hst" %q, %k : (tensor<2x4x8xf32>, tensor<2x4x8xf32>) -> tensor<2x4x4xf32>
  %scaled = spmd.mul %dots, %half : (tensor<2x4x4xf32>, tensor<f32>) -> tensor<2x4x4xf32>
  %scores = spmd.where %seen, %scaled, %hidden : (tensor<4x4xi1>, tensor<2x4x4xf32>, tensor<f32>) -> tensor<2x4x4xf32>
  %weights = spmd.softmax %scores dim 2 : (tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
  %out = spmd.einsum "hst,htd->hsd" %weights, %v : (tensor<2x4x4xf32>, tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  // CHECK-NEXT: %[[DQ:.*]], %[[DK:.*]], %[[DV:.*]] = spmd.attention_backward "{{.*}}" %arg0, %arg1, %arg2, %[[OUT]], %[[LSE]], %arg3
  %dv = spmd.einsum "hst,hsd->htd" %weights, %g : (tensor<2x4x4xf32>, tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %dweights = spmd.einsum "hsd,htd->hst" %g, %v : (tensor<2x4x8xf32>, tensor<2x4x8xf32>) -> tensor<2x4x4xf32>
  %dscores = spmd.softmax_backward %weights, %dweights dim 2 : (tensor<2x4x4xf32>, tensor<2x4x4xf32>) -> tensor<2x4x4xf32>
  %dscaled = spmd.where %seen, %dscores, %zero : (tensor<4x4xi1>, tensor<2x4x4xf32>, tensor<f32>) -> tensor<2x4x4xf32>
  %ddots = spmd.mul %dscaled, %half : (tensor<2x4x4xf32>, tensor<f32>) -> tensor<2x4x4xf32>
  %dq = spmd.einsum "hst,htd->hsd" %ddots, %k : (tensor<2x4x4xf32>, tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  %dk = spmd.einsum "hst,hsd->htd" %ddots, %q : (tensor<2x4x4xf32>, tensor<2x4x8xf32>) -> tensor<2x4x8xf32>
  // CHECK-NEXT: return %[[OUT]], %[[DQ]], %[[DK]], %[[DV]]
  return %out, %dq, %dk, %dv : tensor<2x4x8xf32>, tensor<2x4x8xf32>, tensor<2x4x8xf32>, tensor<2x4x8xf32>
}
