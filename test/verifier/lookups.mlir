// Gather, scatter and embedding check their indices and options.
// RUN: shardc-opt --verify-diagnostics %s

func.func @main(%t: tensor<9x6xf32>, %e: tensor<0x6xf32>, %n: tensor<9x6xi32>,
                %i: tensor<4xi32>, %c: tensor<4xi8>, %f: tensor<4xf32>, %u: tensor<4x6xf32>) {
  // expected-error @below {{operand 1 must hold integers}}
  spmd.gather "vd,k->kd" %t, %f : (tensor<9x6xf32>, tensor<4xf32>) -> tensor<4x6xf32>
  // expected-error @below {{has 1 index tensors, but its equation has 2}}
  spmd.gather "vd,k,k->k" %t, %i : (tensor<9x6xf32>, tensor<4xi32>) -> tensor<4xf32>
  // expected-error @below {{looks up 2 dimensions with 1 index tensors}}
  spmd.gather "vd,k->k" %t, %i : (tensor<9x6xf32>, tensor<4xi32>) -> tensor<4xf32>
  // expected-error @below {{index term "k" has a letter that "d" lacks}}
  spmd.gather "vd,k->d" %t, %i : (tensor<9x6xf32>, tensor<4xi32>) -> tensor<6xf32>
  // expected-error @below {{has out_of_range "wrap"}}
  spmd.gather "vd,k->kd" %t, %i {out_of_range = "wrap"}
      : (tensor<9x6xf32>, tensor<4xi32>) -> tensor<4x6xf32>
  // expected-error @below {{must hold floats}}
  spmd.gather "vd,k->kd" %n, %i {out_of_range = "fill"}
      : (tensor<9x6xi32>, tensor<4xi32>) -> tensor<4x6xi32>
  // expected-error @below {{cannot clamp an index into an empty dimension}}
  spmd.gather "vd,k->kd" %e, %i {out_of_range = "clamp"}
      : (tensor<0x6xf32>, tensor<4xi32>) -> tensor<4x6xf32>
  // expected-error @below {{has kind "mean"}}
  spmd.scatter "mean" "vd,k->kd" %t, %u, %i
      : (tensor<9x6xf32>, tensor<4x6xf32>, tensor<4xi32>) -> tensor<9x6xf32>
  // expected-error @below {{'k' has size 4, but 9}}
  spmd.scatter "set" "vd,k->kd" %t, %t, %i
      : (tensor<9x6xf32>, tensor<9x6xf32>, tensor<4xi32>) -> tensor<9x6xf32>
  // expected-error @below {{result 0 must be 9 x 6 x f32}}
  spmd.scatter "set" "vd,k->kd" %t, %u, %i
      : (tensor<9x6xf32>, tensor<4x6xf32>, tensor<4xi32>) -> tensor<4x6xf32>
  // expected-error @below {{needs a table of rank 2}}
  spmd.embedding %f, %i : (tensor<4xf32>, tensor<4xi32>) -> tensor<4xf32>
  // expected-error @below {{operand 1 must hold i32 or i64, but holds i8}}
  spmd.embedding %t, %c : (tensor<9x6xf32>, tensor<4xi8>) -> tensor<4x6xf32>
  // expected-error @below {{result 0 must be 4 x 6 x f32}}
  spmd.embedding %t, %i : (tensor<9x6xf32>, tensor<4xi32>) -> tensor<4x9xf32>
  // expected-error @below {{padding_idx 9 is not a row of the table}}
  spmd.embedding %t, %i {padding_idx = 9} : (tensor<9x6xf32>, tensor<4xi32>) -> tensor<4x6xf32>
  // expected-error @below {{the choices are: error drop clamp}}
  spmd.embedding_backward %u, %i {out_of_range = "fill"}
      : (tensor<4x6xf32>, tensor<4xi32>) -> tensor<9x6xf32>
  // expected-error @below {{takes an addend only after partitioning}}
  spmd.embedding_backward %u, %i plus %t
      : (tensor<4x6xf32>, tensor<4xi32>, tensor<9x6xf32>) -> tensor<9x6xf32>
  return
}
