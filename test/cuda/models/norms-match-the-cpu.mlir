// RUN: %check-cuda %s
spmd.mesh <["x"=2]>

!float = f32
!odd = tensor<5x77x!float>
!gain = tensor<77x!float>
!even = tensor<3x2048x!float>
!wide = tensor<2x9001x!float>
#columns = #spmd.sharding<[{}, {"x"}]>

func.func @main(%odd: !odd, %gain: !gain, %bias: !gain, %even: !even,
                %even_gain: tensor<2048x!float>, %wide: !wide {spmd.sharding = #columns})
    -> (!odd, !even, !wide {spmd.sharding = #columns}, tensor<2x3xf32>) {
  %0 = spmd.layer_norm %odd, %gain, %bias epsilon 1.0e-5 : (!odd, !gain, !gain) -> !odd
  %1 = spmd.layer_norm %even, %even_gain epsilon 1.0e-6 {rms} : (!even, tensor<2048x!float>) -> !even
  %shifted = spmd.abs %wide : (!wide) -> !wide
  %2 = spmd.layer_norm %shifted epsilon 1.0e-6 : (!wide) -> !wide
  %3 = spmd.moments %wide : (!wide) -> tensor<2x3xf32>
  return %0, %1, %2, %3 : !odd, !even, !wide, tensor<2x3xf32>
}
