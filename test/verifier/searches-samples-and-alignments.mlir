// RUN: shardc-opt %s --split-input-file --verify-diagnostics

func.func @main(%rows: tensor<2x3x4xf32>, %values: tensor<2xf32>) {
  // expected-error @below {{at most one dimension more than the values}}
  spmd.searchsorted %rows, %values : (tensor<2x3x4xf32>, tensor<2xf32>) -> tensor<2xi64>
  return
}

// -----

func.func @main(%image: tensor<1x2x3x4xf32>, %grid: tensor<1x5x3xf32>) {
  // expected-error @below {{operand 1}}
  spmd.grid_sample %image, %grid {mode = "linear", padding = "zeros"} : (tensor<1x2x3x4xf32>, tensor<1x5x3xf32>) -> tensor<1x2x5xf32>
  return
}

// -----

func.func @main(%x: tensor<5x2x4xf32>, %targets: tensor<2x3xi64>, %lengths: tensor<2xi64>) {
  // expected-error @below {{blank 4 is not a class}}
  spmd.ctc_loss %x, %targets, %lengths, %lengths {blank = 4} : (tensor<5x2x4xf32>, tensor<2x3xi64>, tensor<2xi64>, tensor<2xi64>) -> tensor<2xf32>
  return
}
