// RUN: shardc-opt --split-input-file --verify-diagnostics %s

func.func @main(%logits: tensor<4x6xf32>, %targets: tensor<4xi32>) {
  // expected-error @below {{unknown attribute "ignore_indx"}}
  spmd.cross_entropy "mean" %logits, %targets {ignore_indx = 3}
      : (tensor<4x6xf32>, tensor<4xi32>) -> (tensor<f32>, tensor<4xf32>)
  return
}

// -----

// expected-error @below {{unknown attribute "spmd.frozn"}}
func.func @main(%w: tensor<4xf32> {spmd.frozn}) {
  return
}

// -----

// Other dialects' attributes pass.
func.func @main(%w: tensor<4xf32> {my.note}) {
  spmd.exp %w {my.note} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
