// The program that docs/planner.md follows: y = (x @ up) @ down on 2 x 2 ranks.
// Only the arguments and the result are annotated.

spmd.mesh <["dp"=2, "tp"=2]>

!x = tensor<512x256xf32>
!up = tensor<256x1024xf32>
!h = tensor<512x1024xf32>
!down = tensor<1024x256xf32>

func.func @main(%x: !x {spmd.name = "x", spmd.sharding = #spmd.sharding<[{"dp"}, {}]>},
                %up: !up {spmd.name = "up", spmd.sharding = #spmd.sharding<[{}, {"tp"}]>},
                %down: !down {spmd.name = "down", spmd.sharding = #spmd.sharding<[{}, {"tp"}]>})
    -> (!x {spmd.name = "y", spmd.sharding = #spmd.sharding<[{"dp"}, {"tp"}]>}) {
  %h = spmd.einsum "bd,df->bf" %x, %up : (!x, !up) -> !h
  %y = spmd.einsum "bf,fd->bd" %h, %down : (!h, !down) -> !x
  return %y : !x
}
