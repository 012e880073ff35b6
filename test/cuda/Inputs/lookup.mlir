spmd.mesh <["x"=2]>
spmd.size "n" from 1 to 8

!table = tensor<6x4xf32>
!indices = tensor<?xi32, #spmd.extent<[n]>>
!rows = tensor<?x4xf32, #spmd.extent<[n, 4]>>

func.func @main(%table: !table {spmd.sharding = #spmd.sharding<[{"x"}, {}]>}, %indices: !indices)
    -> (!rows {spmd.name = "rows", spmd.sharding = #spmd.sharding<[{}, {}]>}) {
  %rows = spmd.embedding %table, %indices sharded <[{}, {}], sum{"x"}> : (!table, !indices) -> !rows
  return %rows : !rows
}
