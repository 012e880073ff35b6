module {
  func.func @main(%arg0: tensor<2x4xf32> {spmd.name = "x"}) -> (tensor<2x4xf32> {spmd.name = "small"}, tensor<2x4xf32> {spmd.name = "large"}, tensor<2x4xf32> {spmd.name = "mixed"}) {
    %0 = spmd.layer_norm %arg0 epsilon 9.99999974E-6 {rms} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %1 = spmd.layer_norm %arg0 epsilon 0x4B800000 {rms} : (tensor<2x4xf32>) -> tensor<2x4xf32>
    %output, %lse = spmd.attention "sd,td,te->se" %arg0, %arg0, %arg0 scale 0xC996B438 causal "st" : (tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2xf32>)
    return %0, %1, %output : tensor<2x4xf32>, tensor<2x4xf32>, tensor<2x4xf32>
  }
}

