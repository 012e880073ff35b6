// RUN: %check-cuda %s
// Each rank combines one piece of the terms. The second sum's last piece is short.
spmd.mesh <["x"=4]>

!a = tensor<256x4xbf16>
!b = tensor<4x320xbf16>
!odd = tensor<257x4xbf16>
!c = tensor<4x259xbf16>
#columns = #spmd.sharding<[{}, {"x"}]>
#rows = #spmd.sharding<[{"x"}, {}]>
#whole = #spmd.sharding<[{}, {}]>

func.func @main(%a: !a {spmd.sharding = #columns}, %b: !b {spmd.sharding = #rows},
                %odd: !odd {spmd.sharding = #columns}, %c: !c {spmd.sharding = #rows})
    -> (tensor<256x320xbf16> {spmd.sharding = #whole}, tensor<257x259xbf16> {spmd.sharding = #whole}) {
  %0 = spmd.einsum "mk,kn->mn" %a, %b sharded <[{}, {}], sum{"x"}> : (!a, !b) -> tensor<256x320xbf16>
  %1 = spmd.einsum "mk,kn->mn" %odd, %c sharded <[{}, {}], sum{"x"}> : (!odd, !c) -> tensor<257x259xbf16>
  return %0, %1 : tensor<256x320xbf16>, tensor<257x259xbf16>
}
