// RUN: shardc-opt %s --spmd-print-rules | FileCheck %s

func.func @main(%a: tensor<8x6xf32>, %b: tensor<6x4xf32>, %row: tensor<1x6xf32>, %ids: tensor<5xi32>) {
  // CHECK: "ab,bc->ac linear(0|1)"
  %0 = spmd.einsum "mk,kn->mn" %a, %b : (tensor<8x6xf32>, tensor<6x4xf32>) -> tensor<8x4xf32>
  // CHECK: "ab,_b->ab linear(0+1)"
  %1 = spmd.add %a, %row : (tensor<8x6xf32>, tensor<1x6xf32>) -> tensor<8x6xf32>
  // CHECK: "ab,_b->ab linear(0)"
  %2 = spmd.div %a, %row : (tensor<8x6xf32>, tensor<1x6xf32>) -> tensor<8x6xf32>
  // CHECK: "ab->ab"
  %3 = spmd.cast %a : (tensor<8x6xf32>) -> tensor<8x6xbf16>
  // CHECK: "ab->(ab) linear(0)"
  %4 = spmd.reshape %a : (tensor<8x6xf32>) -> tensor<48xf32>
  // CHECK: "(a_)_->(a_)_ linear(0)"
  %5 = spmd.reshape %a : (tensor<8x6xf32>) -> tensor<6x8xf32>
  // CHECK: "a(_b)->ab moved(1: c) window(0[1]: c+2) linear(0)"
  %6 = spmd.slice %a start [0, 2] : (tensor<8x6xf32>) -> tensor<8x2xf32>
  // CHECK: "ab->a max"
  %7 = spmd.reduce "max" %a dims [1] : (tensor<8x6xf32>) -> tensor<8xf32>
  // CHECK: "ab->ab statistic(b)"
  %8 = spmd.softmax %a dim -1 : (tensor<8x6xf32>) -> tensor<8x6xf32>
  // CHECK: "ab->ab statistic(b) linear(0)"
  %9 = spmd.scan "sum" %a dim 1 : (tensor<8x6xf32>) -> tensor<8x6xf32>
  // CHECK: "ab,c->cb linear(0)"
  %10 = spmd.embedding %a, %ids : (tensor<8x6xf32>, tensor<5xi32>) -> tensor<5x6xf32>
  return
}
