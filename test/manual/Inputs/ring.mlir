!rows = tensor<512x1024xf32>
!weight = tensor<1024x1024xf32>
spmd.mesh <["x"=2, "y"=2]>
func.func @main(%a: tensor<1024x1024xf32> {spmd.name = "a"},
                %w: !weight {spmd.name = "w", spmd.sharding = #spmd.sharding<[{}, {"y"}]>})
    -> tensor<1024x1024xf32> {
  %0 = spmd.manual (%a) from <[{"x", ?}, {?}]> over <{"x"}> {
  ^bb0(%own: !rows):
    %other = spmd.group_permute %own over <{"x"}> sources [1, 0] : (!rows) -> !rows
    %first = spmd.einsum "mk,kn->mn" %own, %w : (!rows, !weight) -> !rows
    %second = spmd.einsum "mk,kn->mn" %other, %w : (!rows, !weight) -> !rows
    %both = spmd.mul %first, %second : (!rows, !rows) -> !rows
    spmd.yield %both : !rows
  } sharded <[{"x", ?}, {?}]> : (tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %0 : tensor<1024x1024xf32>
}
