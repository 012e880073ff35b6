// Ops that make or move elements check their shapes, at every variable size.
// RUN: shardc-opt --verify-diagnostics %s

spmd.size "n" from 2 to 8

func.func @main(%a: tensor<4x6xf32>, %i: tensor<4x6xi32>, %s: tensor<f32>, %k: tensor<i32>,
                %v: tensor<?xf32, #spmd.extent<[n]>>) {
  // expected-error @below {{dimension 1 is out of range for rank 1}}
  spmd.iota dim 1 : () -> tensor<4xi32>
  // expected-error @below {{cannot count in i1}}
  spmd.iota dim 0 : () -> tensor<4xi1>
  // expected-error @below {{operand 0 must be i64}}
  spmd.random %k stream 0 : (tensor<i32>) -> tensor<4xf32>
  // expected-error @below {{names "batch", which no spmd.size declares}}
  spmd.size_value "batch" : () -> tensor<i64>
  // expected-error @below {{cannot broadcast 4 x 6 x f32 to 4 x 7 x f32}}
  spmd.broadcast %a : (tensor<4x6xf32>) -> tensor<4x7xf32>
  // expected-error @below {{result 0 must be 4 x 6 x f32}}
  spmd.broadcast %a : (tensor<4x6xf32>) -> tensor<6xf32>
  // expected-error @below {{cannot turn 4 x 6 x f32 into 25 x f32}}
  spmd.reshape %a : (tensor<4x6xf32>) -> tensor<25xf32>
  // expected-error @below {{cannot turn n x f32 into 8 x f32}}
  spmd.reshape %v : (tensor<?xf32, #spmd.extent<[n]>>) -> tensor<8xf32>
  // expected-error @below {{`dims` has 1 entries for a tensor of rank 2}}
  spmd.transpose %a dims [0] : (tensor<4x6xf32>) -> tensor<4xf32>
  // expected-error @below {{names a dimension twice}}
  spmd.transpose %a dims [0, 0] : (tensor<4x6xf32>) -> tensor<4x4xf32>
  // expected-error @below {{result 0 must be 6 x 4 x f32}}
  spmd.transpose %a dims [1, 0] : (tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{dimension 2 is out of range}}
  spmd.reverse %a dims [2] : (tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{dimension 1: 3 elements from 4 by 1 do not lie within 6}}
  spmd.slice %a start [0, 4] : (tensor<4x6xf32>) -> tensor<4x3xf32>
  // expected-error @below {{dimension 0: 1 elements from -5 by 1 do not lie within 4}}
  spmd.slice %a start [-5, 0] : (tensor<4x6xf32>) -> tensor<1x6xf32>
  // expected-error @below {{dimension 1: 1 elements from 0 by 0}}
  spmd.slice %a start [0, 0] step [1, 0] : (tensor<4x6xf32>) -> tensor<4x1xf32>
  // expected-error @below {{3 elements from 0 by 1 do not lie within n}}
  spmd.slice %v start [0] : (tensor<?xf32, #spmd.extent<[n]>>) -> tensor<3xf32>
  // expected-error @below {{result must have the operand's rank, 2}}
  spmd.slice %a start [0, 0] : (tensor<4x6xf32>) -> tensor<4xf32>
  // expected-error @below {{operands do not add up to the result's 9 in dimension 0}}
  spmd.concatenate %a, %a dim 0 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<9x6xf32>
  // expected-error @below {{operand 1 must be 4 x 6 x f32}}
  spmd.concatenate %a, %i dim 0 : (tensor<4x6xf32>, tensor<4x6xi32>) -> tensor<8x6xf32>
  // expected-error @below {{operands do not add up}}
  spmd.concatenate %v, %v dim 0
      : (tensor<?xf32, #spmd.extent<[n]>>, tensor<?xf32, #spmd.extent<[n]>>) -> tensor<16xf32>
  // expected-error @below {{dimension 0: padding 4 does not give 5}}
  spmd.pad %a, %s low [1, 0] high [1, 0] : (tensor<4x6xf32>, tensor<f32>) -> tensor<5x6xf32>
  // expected-error @below {{dimension 0: padding 4 does not give 1}}
  spmd.pad %a, %s low [0, 0] high [0, 0] interior [-1, 0]
      : (tensor<4x6xf32>, tensor<f32>) -> tensor<1x6xf32>
  // expected-error @below {{operand 1 must be f32}}
  spmd.pad %a, %k low [0, 0] high [0, 0] : (tensor<4x6xf32>, tensor<i32>) -> tensor<4x6xf32>
  return
}
