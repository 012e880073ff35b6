spmd.mesh <["dp"=2, "tp"=2]>

!x = tensor<64x256xf32>
!h = tensor<64x1024xf32>
!up = tensor<256x1024xf32>
!down = tensor<1024x256xf32>
#by_batch = #spmd.sharding<[{"dp"}, {}]>

func.func @main(%x: !x {spmd.name = "x", spmd.sharding = #by_batch},
                %up: !up {spmd.name = "up", spmd.sharding = #spmd.sharding<[{}, {"tp"}]>},
                %down: !down {spmd.name = "down", spmd.sharding = #spmd.sharding<[{"tp"}, {}]>})
    -> (!x {spmd.name = "y", spmd.sharding = #by_batch}) {
  %h = spmd.einsum "bd,df->bf" %x, %up : (!x, !up) -> !h
  %a = spmd.tanh %h : (!h) -> !h
  %y = spmd.einsum "bf,fd->bd" %a, %down : (!h, !down) -> !x
  return %y : !x
}
