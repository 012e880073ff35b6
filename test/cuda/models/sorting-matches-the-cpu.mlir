// RUN: %check-cuda %s
func.func @main(%short: tensor<50x7xf32>, %long: tensor<2x1300xbf16>, %ties: tensor<3x700xi64>)
    -> (tensor<50x7xi32>, tensor<2x1300xi32>, tensor<3x5xi32>, tensor<2x300xi32>) {
  %with_nan = spmd.log %short : (tensor<50x7xf32>) -> tensor<50x7xf32>
  %0 = spmd.argsort %with_nan : (tensor<50x7xf32>) -> tensor<50x7xi32>
  %1 = spmd.argsort %long : (tensor<2x1300xbf16>) -> tensor<2x1300xi32>
  %2 = spmd.argsort %ties {descending} : (tensor<3x700xi64>) -> tensor<3x5xi32>
  %3 = spmd.argsort %long {descending} : (tensor<2x1300xbf16>) -> tensor<2x300xi32>
  return %0, %1, %2, %3 : tensor<50x7xi32>, tensor<2x1300xi32>, tensor<3x5xi32>, tensor<2x300xi32>
}
