// RUN: shardc-opt %s --split-input-file --verify-diagnostics

func.func @no_broadcast(%a: tensor<8xf32>, %b: tensor<9xf32>) {
  // expected-error @+1 {{operand 1 (9 x f32) does not broadcast with operand 0 (8 x f32)}}
  %c = spmd.add %a, %b : (tensor<8xf32>, tensor<9xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @wrong_result(%a: tensor<8xf32>) {
  // expected-error @+1 {{result 0 must be 8 x f32, but is 4 x f32}}
  %b = spmd.exp %a : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @contracted_sizes_differ(%a: tensor<2x3xf32>, %b: tensor<4x5xf32>) {
  // expected-error @+1 {{'k'}}
  %c = spmd.einsum "mk,kn->mn" %a, %b : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @no_such_dimension(%a: tensor<8xf32>) {
  // expected-error @+1 {{dimension 1 is out of range for rank 1}}
  %b = spmd.softmax %a dim 1 : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

// expected-error @+1 {{a `?` dimension needs a #spmd.extent}}
func.func @unbounded(%a: tensor<?xf32>) {
  return
}

// -----

// expected-error @+1 {{unsupported element type}}
func.func @complex(%a: tensor<8xcomplex<f32>>) {
  return
}
