// RUN: %check-cuda %s
spmd.mesh <["x"=3]>

!float = f32
!short = tensor<41x7x!float>
!odd = tensor<6x1003x!float>
!middle = tensor<4x33x6x!float>
!wide = tensor<3x4099x!float>
!long = tensor<1x30011x!float> // two f32 rows of this length overflow shared memory
#rows = #spmd.sharding<[{"x"}, {}]>
#columns = #spmd.sharding<[{}, {"x"}]>

func.func @main(%short: !short, %odd: !odd {spmd.sharding = #rows}, %middle: !middle,
                %wide: !wide {spmd.sharding = #columns}, %wide_grad: !wide {spmd.sharding = #columns},
                %long: !long {spmd.sharding = #rows}, %long_grad: !long {spmd.sharding = #rows})
    -> (!short, !odd {spmd.sharding = #rows}, !odd {spmd.sharding = #rows}, !middle, !middle,
        !wide {spmd.sharding = #columns}, !wide {spmd.sharding = #columns},
        !wide {spmd.sharding = #columns}, !long {spmd.sharding = #rows}) {
  %scale = spmd.constant dense<100.0> : tensor<!float>
  %0 = spmd.softmax %short dim -1 : (!short) -> !short
  %steep = spmd.mul %odd, %scale : (!odd, tensor<!float>) -> !odd
  %1 = spmd.log_softmax %steep dim -1 : (!odd) -> !odd
  %2 = spmd.log_softmax_backward %1, %odd dim -1 : (!odd, !odd) -> !odd
  %3 = spmd.softmax %middle dim 1 : (!middle) -> !middle
  %4 = spmd.softmax_backward %3, %middle dim 1 : (!middle, !middle) -> !middle

  // The last rank sees nothing but -inf.
  %column = spmd.iota dim 1 : () -> tensor<3x4099xi32>
  %end = spmd.constant dense<2000> : tensor<i32>
  %seen = spmd.compare "lt" %column, %end : (tensor<3x4099xi32>, tensor<i32>) -> tensor<3x4099xi1>
  %nothing = spmd.constant dense<0xFF800000> : tensor<f32>
  %hidden = spmd.cast %nothing : (tensor<f32>) -> tensor<!float>
  %scaled = spmd.mul %wide, %scale : (!wide, tensor<!float>) -> !wide
  %masked = spmd.where %seen, %scaled, %hidden : (tensor<3x4099xi1>, !wide, tensor<!float>) -> !wide
  %5 = spmd.softmax %masked dim 1 : (!wide) -> !wide
  %large_grad = spmd.mul %wide_grad, %scale : (!wide, tensor<!float>) -> !wide
  %6 = spmd.softmax_backward %5, %large_grad dim 1 : (!wide, !wide) -> !wide
  %7 = spmd.log_softmax %scaled dim 1 : (!wide) -> !wide
  %8 = spmd.log_softmax_backward %long, %long_grad dim 1 : (!long, !long) -> !long
  return %0, %1, %2, %3, %4, %5, %6, %7, %8
      : !short, !odd, !odd, !middle, !middle, !wide, !wide, !wide, !long
}
