// RUN: shardc-opt --spmd-simplify --spmd-recognize %s | FileCheck %s --implicit-check-not=spmd.attention

spmd.size "n" from 1 to 9
!fixed = tensor<6x6xf32>
!varying = tensor<6x?xf32, #spmd.extent<[6, n]>>

// CHECK-LABEL: @keys
// CHECK: spmd.softmax
func.func @keys(%q: !varying, %k: !varying, %v: !fixed) -> !fixed {
  %s = spmd.einsum "sd,td->st" %q, %k : (!varying, !varying) -> !fixed
  %p = spmd.softmax %s dim 1 : (!fixed) -> !fixed
  %o = spmd.einsum "st,te->se" %p, %v : (!fixed, !fixed) -> !fixed
  return %o : !fixed
}

// CHECK-LABEL: @values
// CHECK: spmd.softmax
func.func @values(%q: !fixed, %k: !fixed, %v: !varying) -> !varying {
  %s = spmd.einsum "sd,td->st" %q, %k : (!fixed, !fixed) -> !fixed
  %p = spmd.softmax %s dim 1 : (!fixed) -> !fixed
  %o = spmd.einsum "st,te->se" %p, %v : (!fixed, !varying) -> !varying
  return %o : !varying
}
