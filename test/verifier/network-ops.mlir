// Softmax, norms, the loss and attention check their operands against each other.
// RUN: shardc-opt --verify-diagnostics %s

func.func @main(%x: tensor<4x6xf32>, %k: tensor<5x6xf32>, %i: tensor<4xi32>, %r: tensor<4xf32>,
                %w: tensor<6xf32>, %s: tensor<f32>, %p: tensor<i64>, %m: tensor<4x5xi32>) {
  // expected-error @below {{dimension 2 is out of range for rank 2}}
  spmd.softmax %x dim 2 : (tensor<4x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{must hold floats}}
  spmd.log_softmax %i dim 0 : (tensor<4xi32>) -> tensor<4xi32>
  // expected-error @below {{operand 1 must be 4 x 6 x f32}}
  spmd.softmax_backward %x, %k dim 1 : (tensor<4x6xf32>, tensor<5x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{result 0 must be 6 x 2 x f32}}
  spmd.softmax_stats %x dim 0 : (tensor<4x6xf32>) -> tensor<4x2xf32>
  // expected-error @below {{operand 1 must be 4 x 2 x f32}}
  spmd.softmax_finish %x, %r dim 1 : (tensor<4x6xf32>, tensor<4xf32>) -> tensor<4x6xf32>
  // expected-error @below {{operand 1 must be 6 x f32}}
  spmd.layer_norm %x, %r epsilon 1.0e-5 : (tensor<4x6xf32>, tensor<4xf32>) -> tensor<4x6xf32>
  // expected-error @below {{takes at most a gain and a bias}}
  spmd.layer_norm %x, %w, %w, %w epsilon 1.0e-5
      : (tensor<4x6xf32>, tensor<6xf32>, tensor<6xf32>, tensor<6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{result 0 must be 4 x 3 x f32}}
  spmd.moments %x : (tensor<4x6xf32>) -> tensor<4x2xf32>
  // expected-error @below {{has reduction "total"}}
  spmd.cross_entropy "total" %x, %i
      : (tensor<4x6xf32>, tensor<4xi32>) -> (tensor<f32>, tensor<4xf32>)
  // expected-error @below {{operand 1 must hold i32 or i64}}
  spmd.cross_entropy "mean" %x, %r
      : (tensor<4x6xf32>, tensor<4xf32>) -> (tensor<f32>, tensor<4xf32>)
  // expected-error @below {{operand 1 must be 5 x i32}}
  spmd.cross_entropy "mean" %k, %i
      : (tensor<5x6xf32>, tensor<4xi32>) -> (tensor<f32>, tensor<5xf32>)
  // expected-error @below {{result 0 must be 4 x f32}}
  spmd.cross_entropy "none" %x, %i
      : (tensor<4x6xf32>, tensor<4xi32>) -> (tensor<f32>, tensor<4xf32>)
  // expected-error @below {{operand 2 must be 6 x f32}}
  spmd.cross_entropy "sum" %x, %i weights %r
      : (tensor<4x6xf32>, tensor<4xi32>, tensor<4xf32>) -> (tensor<f32>, tensor<4xf32>)
  // expected-error @below {{label_smoothing must lie between 0 and 1}}
  spmd.cross_entropy "sum" %x, %i {label_smoothing = 1.5 : f32}
      : (tensor<4x6xf32>, tensor<4xi32>) -> (tensor<f32>, tensor<4xf32>)
  // expected-error @below {{the choices are: error zero}}
  spmd.cross_entropy_stats %x, %i {out_of_range = "clamp"}
      : (tensor<4x6xf32>, tensor<4xi32>) -> tensor<4x3xf32>
  // expected-error @below {{operand 3 must be f32}}
  spmd.cross_entropy_backward "mean" %x, %i, %r, %r
      : (tensor<4x6xf32>, tensor<4xi32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x6xf32>
  // expected-error @below {{it must name q, k, v and at most a mask}}
  spmd.attention "sd,td->sd" %x, %k scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{q and k must end in the same letter, which v lacks}}
  spmd.attention "sd,td,td->sd" %x, %k, %k scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{k must have exactly one letter that q lacks}}
  spmd.attention "sd,sd,se->se" %x, %x, %x scale 1.0
      : (tensor<4x6xf32>, tensor<4x6xf32>, tensor<4x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{the mask may have only the letters of queries and keys}}
  spmd.attention "sd,td,te,sd->se" %x, %k, %k, %x scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>, tensor<4x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{operand 3 must be 4 x 5 x f32}}
  spmd.attention "sd,td,te,st->se" %x, %k, %k, %m scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>, tensor<4x5xi32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{has the wrong number of operands}}
  spmd.attention "sd,td,te->se" %x, %k, %k, %p scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>, tensor<i64>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{`causal` must name a letter that only queries have, then 't'}}
  spmd.attention "sd,td,te->se" %x, %k, %k scale 1.0 causal "ts"
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{operand 3 must be i64}}
  spmd.attention "sd,td,te->se" %x, %k, %k, %s scale 1.0 causal "st"
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>, tensor<f32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{needs a finite `fill` or `causal_bias`}}
  spmd.attention "sd,td,te->se" %x, %k, %k scale 1.0 causal "st" {fill = 0xFF800000 : f32}
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{takes a `causal_bias` only with `causal`}}
  spmd.attention "sd,td,te->se" %x, %k, %k scale 1.0 {causal_bias = -1.0 : f32}
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>) -> (tensor<4x6xf32>, tensor<4xf32>)
  // expected-error @below {{'e' has size 8, but 6}}
  spmd.attention_stats "sd,td,te->se" %x, %k, %k scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>) -> tensor<4x6xf32>
  // expected-error @below {{has the wrong number of operands}}
  spmd.attention_backward "sd,td,te->se" %x, %k, %k scale 1.0
      : (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>) -> (tensor<4x6xf32>, tensor<5x6xf32>, tensor<5x6xf32>)
  return
}

func.func @steps_without_kernels(%x: tensor<4x6xf64>, %s: tensor<4x2xf32>) {
  // expected-error @below {{has no kernel for f64}}
  spmd.softmax_stats %x dim 1 : (tensor<4x6xf64>) -> tensor<4x2xf32>
  // expected-error @below {{has no kernel for f64}}
  spmd.softmax_finish %x, %s dim 1 : (tensor<4x6xf64>, tensor<4x2xf32>) -> tensor<4x6xf64>
  // expected-error @below {{has no kernel for f64}}
  spmd.moments %x : (tensor<4x6xf64>) -> tensor<4x3xf32>
  // expected-error @below {{has no kernel for f64}}
  spmd.attention_stats "sd,td,te->se" %x, %x, %x scale 1.0
      : (tensor<4x6xf64>, tensor<4x6xf64>, tensor<4x6xf64>) -> tensor<4x8xf32>
  return
}
