// Regions have to fit their op, and a gradient its inputs.
// RUN: shardc-opt --verify-diagnostics %s

!t = tensor<4xf32>

func.func @main(%a: !t, %s: tensor<f32>, %i: tensor<i32>, %go: tensor<i1>) {
  // expected-error @below {{condition must yield one tensor<i1>}}
  spmd.while (%a) { ^bb(%v: !t): spmd.yield %s : tensor<f32> }
      do { ^bb(%v: !t): spmd.yield %v : !t } : (!t) -> !t
  // expected-error @below {{region 1 must take the op's operands}}
  spmd.while (%a) { ^bb(%v: !t): spmd.yield %go : tensor<i1> }
      do { spmd.yield %a : !t } : (!t) -> !t
  // expected-error @below {{yielded values must have the types of its results}}
  spmd.while (%a) { ^bb(%v: !t): spmd.yield %go : tensor<i1> }
      do { ^bb(%v: !t): spmd.yield %s : tensor<f32> } : (!t) -> !t
  // expected-error @below {{needs a tensor<i32> index}}
  spmd.case %go { spmd.yield %a : !t } : (tensor<i1>) -> !t
  // expected-error @below {{yielded values must have the types of its results}}
  spmd.case %i { spmd.yield %a : !t }, { spmd.yield %s : tensor<f32> } : (tensor<i32>) -> !t
  // expected-error @below {{operands must have the types of its results}}
  spmd.barrier %a, %s : (!t, tensor<f32>) -> !t
  // expected-error @below {{needs a float scalar to differentiate}}
  spmd.gradient %a wrt %a : (!t, !t) -> !t
  // expected-error @below {{must give one result per `wrt` value, of the same float type}}
  spmd.gradient %s wrt %i : (tensor<f32>, tensor<i32>) -> tensor<i32>
  return
}
