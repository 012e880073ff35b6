// RUN: shardc-opt %s --spmd-simplify | FileCheck %s

!tokens = tensor<5x6x8xf32>
!heads = tensor<6x5x8xf32>
!distinct = tensor<2x1x7x8xf32>
!copies = tensor<2x3x7x8xf32>
!keys = tensor<6x7x8xf32>

// CHECK-NOT: spmd.{{transpose|broadcast}}
// CHECK: spmd.attention "shzd,htd,hte,st->shze"
// CHECK-SAME: (tensor<5x2x3x8xf32>, tensor<2x7x8xf32>, tensor<2x7x8xf32>, tensor<5x7xi1>)
// CHECK-NOT: spmd.transpose
func.func @main(%q: !tokens, %k: !distinct, %v: !distinct, %mask: tensor<5x7xi1>) -> !tokens {
  %qh = spmd.transpose %q dims [1, 0, 2] : (!tokens) -> !heads
  %kc = spmd.broadcast %k : (!distinct) -> !copies
  %kh = spmd.reshape %kc : (!copies) -> !keys
  %vc = spmd.broadcast %v : (!distinct) -> !copies
  %vh = spmd.reshape %vc : (!copies) -> !keys
  %masks = spmd.broadcast %mask : (tensor<5x7xi1>) -> tensor<6x5x7xi1>
  %o, %lse = spmd.attention "hsd,htd,hte,hst->hse" %qh, %kh, %vh, %masks scale 0.5
      : (!heads, !keys, !keys, tensor<6x5x7xi1>) -> (!heads, tensor<6x5xf32>)
  %r = spmd.transpose %o dims [1, 0, 2] : (!heads) -> !tokens
  return %r : !tokens
}
