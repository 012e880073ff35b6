// Elementwise ops check types and broadcasting.
// RUN: shardc-opt --verify-diagnostics %s

func.func @main(%f: tensor<4x6xf32>, %g: tensor<5xf32>, %h: tensor<4x6xbf16>,
                %i: tensor<4x6xi32>, %b: tensor<4x6xi1>) {
  // expected-error @below {{operand 1 (5 x f32) does not broadcast with operand 0 (4 x 6 x f32)}}
  spmd.add %f, %g : (tensor<4x6xf32>, tensor<5xf32>) -> tensor<4x6xf32>
  // expected-error @below {{operand 1 must be 4 x 6 x f32, but is 4 x 6 x bf16}}
  spmd.add %f, %h : (tensor<4x6xf32>, tensor<4x6xbf16>) -> tensor<4x6xf32>
  // expected-error @below {{result 0 must be 4 x 6 x f32}}
  spmd.add %f, %f : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<1x4x6xf32>
  // expected-error @below {{does not take i1}}
  spmd.add %b, %b : (tensor<4x6xi1>, tensor<4x6xi1>) -> tensor<4x6xi1>
  // expected-error @below {{operand 0 must hold floats, but holds i32}}
  spmd.exp %i : (tensor<4x6xi32>) -> tensor<4x6xi32>
  // expected-error @below {{does not take floats}}
  spmd.and %f, %f : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{does not take i1}}
  spmd.shift_left %b, %b : (tensor<4x6xi1>, tensor<4x6xi1>) -> tensor<4x6xi1>
  // expected-error @below {{result 0 must be 4 x 6 x i32}}
  spmd.cast %f : (tensor<4x6xf32>) -> tensor<6x4xi32>
  // expected-error @below {{cannot read f32 as i16}}
  spmd.bitcast %f : (tensor<4x6xf32>) -> tensor<4x6xi16>
  // expected-error @below {{has predicate "less"; the choices are: eq ne lt le gt ge}}
  spmd.compare "less" %f, %f : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xi1>
  // expected-error @below {{result 0 must be 4 x 6 x i1}}
  spmd.compare "lt" %f, %f : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{operand 0 must be 4 x 6 x i1}}
  spmd.where %i, %f, %f : (tensor<4x6xi32>, tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{operand 2 must be 4 x 6 x f32}}
  spmd.where %b, %f, %h : (tensor<4x6xi1>, tensor<4x6xf32>, tensor<4x6xbf16>) -> tensor<4x6xf32>
  // expected-error @below {{must hold floats}}
  spmd.lerp %i, %i, %i : (tensor<4x6xi32>, tensor<4x6xi32>, tensor<4x6xi32>) -> tensor<4x6xi32>
  return
}
