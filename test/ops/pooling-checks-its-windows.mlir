// RUN: shardc-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: tensor<8xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{needs positive windows, strides and dilations}}
  %y = spmd.pool "max" %x window [2] strides [0] low [0] dilation [1] : (tensor<8xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<8xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{`low` has 2 entries for a tensor of rank 1}}
  %y = spmd.unpool %x window [2] strides [2] low [0, 0] dilation [1] : (tensor<8xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<300xf32>) -> tensor<1xi8> {
  // expected-error @+1 {{result 0 must hold integers up to 299, but holds i8}}
  %y = spmd.pool_argmax %x window [300] strides [1] low [0] dilation [1] : (tensor<300xf32>) -> tensor<1xi8>
  return %y : tensor<1xi8>
}
