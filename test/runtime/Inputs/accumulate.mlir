spmd.mesh <["x"=2]>

!rows = tensor<4x3xf32>
#by_row = #spmd.sharding<[{"x"}, {}]>

func.func @step(%total: !rows {spmd.name = "total", spmd.sharding = #by_row},
                %w: !rows {spmd.name = "w", spmd.sharding = #by_row, spmd.frozen},
                %ids: tensor<2xi32> {spmd.name = "ids"})
    -> (!rows {spmd.name = "total", spmd.updates = 0}, tensor<2x3xf32> {spmd.name = "rows"}) {
  %new = spmd.add %total, %w : (!rows, !rows) -> !rows
  %rows = spmd.embedding %new, %ids : (!rows, tensor<2xi32>) -> tensor<2x3xf32> loc("net.py":7:1)
  return %new, %rows : !rows, tensor<2x3xf32>
}

func.func @weights(%w: !rows {spmd.name = "w", spmd.sharding = #by_row, spmd.frozen}) -> !rows {
  return %w : !rows
}
