// RUN: shardc-opt %s --spmd-simplify --spmd-recognize --spmd-simplify | FileCheck %s

!q = tensor<4x8xf32>
!kv = tensor<6x8xf32>

// CHECK-LABEL: func @offset_and_padding
// CHECK-NEXT: spmd.attention "sd,td,te,t->se" %arg0, %arg1, %arg1, %arg3, %arg2 {{.*}} causal "st"
func.func @offset_and_padding(%q: !q, %kv: !kv, %position: tensor<i64>, %valid: tensor<6xi1>) -> !q {
  %rows = spmd.iota dim 0 : () -> tensor<4x1xi64>
  %s = spmd.add %rows, %position : (tensor<4x1xi64>, tensor<i64>) -> tensor<4x1xi64>
  %t = spmd.iota dim 0 : () -> tensor<6xi64>
  %past = spmd.compare "le" %t, %s : (tensor<6xi64>, tensor<4x1xi64>) -> tensor<4x6xi1>
  %mask = spmd.and %past, %valid : (tensor<4x6xi1>, tensor<6xi1>) -> tensor<4x6xi1>
  %y, %lse = spmd.attention "sd,td,te,st->se" %q, %kv, %kv, %mask scale 1.0 : (!q, !kv, !kv, tensor<4x6xi1>) -> (!q, tensor<4xf32>)
  return %y : !q
}

// CHECK-LABEL: func @later_keys
// CHECK: spmd.attention "sd,td,te,st->se"
// CHECK-NOT: causal
func.func @later_keys(%q: !q, %kv: !kv) -> !q {
  %s = spmd.iota dim 0 : () -> tensor<4x1xi64>
  %t = spmd.iota dim 0 : () -> tensor<6xi64>
  %mask = spmd.compare "ge" %t, %s : (tensor<6xi64>, tensor<4x1xi64>) -> tensor<4x6xi1>
  %y, %lse = spmd.attention "sd,td,te,st->se" %q, %kv, %kv, %mask scale 1.0 : (!q, !kv, !kv, tensor<4x6xi1>) -> (!q, tensor<4xf32>)
  return %y : !q
}

// CHECK-LABEL: func @offset_in_i32
// CHECK: spmd.attention "sd,td,te->se" {{.*}} causal "st"
func.func @offset_in_i32(%q: !q, %kv: !kv, %position: tensor<i32>) -> !q {
  %rows = spmd.iota dim 0 : () -> tensor<4x1xi32>
  %s = spmd.add %rows, %position : (tensor<4x1xi32>, tensor<i32>) -> tensor<4x1xi32>
  %t = spmd.iota dim 0 : () -> tensor<6xi32>
  %mask = spmd.compare "le" %t, %s : (tensor<6xi32>, tensor<4x1xi32>) -> tensor<4x6xi1>
  %y, %lse = spmd.attention "sd,td,te,st->se" %q, %kv, %kv, %mask scale 1.0 : (!q, !kv, !kv, tensor<4x6xi1>) -> (!q, tensor<4xf32>)
  return %y : !q
}

// Every key is seen. As an offset, the limit's negation would overflow and hide them all.
// CHECK-LABEL: func @no_limit
// CHECK-NOT: causal
func.func @no_limit(%q: !q, %kv: !kv) -> !q {
  %s = spmd.iota dim 0 : () -> tensor<4x1xi64>
  %t = spmd.iota dim 0 : () -> tensor<6xi64>
  %lowest = spmd.constant dense<-9223372036854775808> : tensor<i64>
  %distance = spmd.sub %s, %t : (tensor<4x1xi64>, tensor<6xi64>) -> tensor<4x6xi64>
  %mask = spmd.compare "ge" %distance, %lowest : (tensor<4x6xi64>, tensor<i64>) -> tensor<4x6xi1>
  %y, %lse = spmd.attention "sd,td,te,st->se" %q, %kv, %kv, %mask scale 1.0 : (!q, !kv, !kv, tensor<4x6xi1>) -> (!q, tensor<4xf32>)
  return %y : !q
}
