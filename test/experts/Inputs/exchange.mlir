// Each of 3 ranks has 4 rows and room for 12, and weighs those that arrive.
!rows = tensor<12x2xf32>
!own = tensor<4x2xf32>
!room = tensor<12x2xf32>
!sizes = tensor<3x3xi32>
spmd.mesh <["x"=3]>
func.func @main(%rows: !rows, %sizes: !sizes, %weights: tensor<36x2xf32>) -> !rows {
  %arrived = spmd.manual (%rows) from <[{"x"}, {}]> over <{"x"}> {
  ^bb0(%own: !own):
    %moved = spmd.ragged_all_to_all %own sizes %sizes over <{"x"}> : (!own, !sizes) -> !room
    spmd.yield %moved : !room
  } sharded <[{"x"}, {}]> : (!rows) -> tensor<36x2xf32>
  %weighed = spmd.mul %arrived, %weights : (tensor<36x2xf32>, tensor<36x2xf32>) -> tensor<36x2xf32>
  %loss = spmd.reduce "sum" %weighed dims [0, 1] : (tensor<36x2xf32>) -> tensor<f32>
  %gradient = spmd.gradient %loss wrt %rows : (tensor<f32>, !rows) -> !rows
  return %gradient : !rows
}
