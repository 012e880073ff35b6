// Both kernels have the same ops and types. Only their constant tables tell them apart.
// RUN: shardc check %s --function even
// RUN: shardc check %s --function odd

#rows = #spmd.sharding<[{"x"}]>
spmd.mesh <["x"=4]>

func.func @even(%x: tensor<400xf32> {spmd.sharding = #rows}) -> (tensor<200xf32> {spmd.sharding = #rows}) {
  %y = spmd.slice %x start [0] step [2] : (tensor<400xf32>) -> tensor<200xf32>
  return %y : tensor<200xf32>
}

func.func @odd(%x: tensor<400xf32> {spmd.sharding = #rows}) -> (tensor<200xf32> {spmd.sharding = #rows}) {
  %y = spmd.slice %x start [1] step [2] : (tensor<400xf32>) -> tensor<200xf32>
  return %y : tensor<200xf32>
}
