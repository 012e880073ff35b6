// Einsum checks its equation, and reductions their dimensions.
// RUN: shardc-opt --verify-diagnostics %s

func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x2xf32>, %h: tensor<6x2xbf16>,
                %i: tensor<4x6xi32>, %t: tensor<4x6xi1>, %s: tensor<f32>) {
  // expected-error @below {{'->' is missing}}
  spmd.einsum "mk,kn" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4x2xf32>
  // expected-error @below {{a letter repeats within a term}}
  spmd.einsum "mm,kn->mn" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4x2xf32>
  // expected-error @below {{only letters, commas and one '->' are allowed}}
  spmd.einsum "...k,kn->n" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<2xf32>
  // expected-error @below {{has 2 operands, but its equation has 1}}
  spmd.einsum "mk->m" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4xf32>
  // expected-error @below {{operand 1 has rank 2, but the equation calls it "k"}}
  spmd.einsum "mk,k->m" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4xf32>
  // expected-error @below {{'k' has size 6, but 2 in dimension 1 of operand 1}}
  spmd.einsum "mk,nk->mn" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4x6xf32>
  // expected-error @below {{has 'j' in a result but in no operand}}
  spmd.einsum "mk,kn->mj" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4x2xf32>
  // expected-error @below {{operand 1 must be 6 x 2 x f32}}
  spmd.einsum "mk,kn->mn" %a, %h : (tensor<4x6xf32>, tensor<6x2xbf16>) -> tensor<4x2xf32>
  // expected-error @below {{result 0 must be 4 x 2 x f32}}
  spmd.einsum "mk,kn->mn" %a, %b : (tensor<4x6xf32>, tensor<6x2xf32>) -> tensor<4x2xbf16>
  // expected-error @below {{does not take i1}}
  spmd.einsum "mk->m" %t : (tensor<4x6xi1>) -> tensor<4xi1>
  // expected-error @below {{has kind "median"}}
  spmd.reduce "median" %a dims [0] : (tensor<4x6xf32>) -> tensor<6xf32>
  // expected-error @below {{dimension 2 is out of range for rank 2}}
  spmd.reduce "sum" %a dims [2] : (tensor<4x6xf32>) -> tensor<4xf32>
  // expected-error @below {{names a dimension twice}}
  spmd.reduce "sum" %a dims [1, -1] : (tensor<4x6xf32>) -> tensor<4xf32>
  // expected-error @below {{result 0 must be 4 x f32}}
  spmd.reduce "sum" %a dims [1] : (tensor<4x6xf32>) -> tensor<6xf32>
  // expected-error @below {{takes i1 only for max and min}}
  spmd.reduce "sum" %t dims [1] : (tensor<4x6xi1>) -> tensor<4xi1>
  // expected-error @below {{must hold floats}}
  spmd.reduce "mean" %i dims [1] : (tensor<4x6xi32>) -> tensor<4xi32>
  // expected-error @below {{result 0 must hold i32 or i64}}
  spmd.argmax %a dim 1 : (tensor<4x6xf32>) -> tensor<4xf32>
  // expected-error @below {{dimension -3 is out of range}}
  spmd.argmax %a dim -3 : (tensor<4x6xf32>) -> tensor<4xi32>
  // expected-error @below {{result 0 must be 4 x 2 x i64}}
  spmd.argmax_stats %a dim 1 : (tensor<4x6xf32>) -> tensor<4xi64>
  // expected-error @below {{has kind "mean"}}
  spmd.scan "mean" %a dim 0 : (tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{dimension 0 is out of range for rank 0}}
  spmd.scan "sum" %s dim 0 : (tensor<f32>) -> tensor<f32>
  // expected-error @below {{result 0 must be 4 x 6 x i32}}
  spmd.argsort %a : (tensor<4x6xf32>) -> tensor<4x7xi32>
  return
}
