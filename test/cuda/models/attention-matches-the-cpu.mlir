// RUN: %check-cuda %s
spmd.mesh <["x"=2]>

!float = f32
!q = tensor<1x70x2x2x24x!float>
!k = tensor<1x70x2x24x!float>
!lse = tensor<1x70x2x2xf32>
!few = tensor<5x9x!float>
!keys = tensor<21x9x!float>
!values = tensor<21x3x!float>
!mixed = tensor<5x3x!float>
!token = tensor<1x3x16x!float>
!cache = tensor<2000x16x!float>
#q_heads = #spmd.sharding<[{}, {}, {"x"}, {}, {}]>
#k_heads = #spmd.sharding<[{}, {}, {"x"}, {}]>
#positions = #spmd.sharding<[{"x"}, {}]>

func.func @main(%q: !q {spmd.sharding = #q_heads}, %k: !k {spmd.sharding = #k_heads},
                %v: !k {spmd.sharding = #k_heads}, %grad: !q {spmd.sharding = #q_heads},
                %few: !few, %keys: !keys, %values: !values, %mask: tensor<5x21xi1>,
                %bias: tensor<21x!float>, %token: !token,
                %k_cache: !cache {spmd.sharding = #positions},
                %v_cache: !cache {spmd.sharding = #positions})
    -> (!q, !lse, !q, !k, !k, !mixed, !few, !keys, !values, !mixed, !token) {
  %0, %1 = spmd.attention "bskgd,btkd,btke->bskge" %q, %k, %v scale 6.0 causal "st"
      : (!q, !k, !k) -> (!q, !lse)
  %2:3 = spmd.attention_backward "bskgd,btkd,btke->bskge" %q, %k, %v, %0, %1, %grad
      scale 6.0 causal "st" : (!q, !k, !k, !q, !lse, !q) -> (!q, !k, !k)

  %3, %lse3 = spmd.attention "sd,td,te,st->se" %few, %keys, %values, %mask scale 4.0
      : (!few, !keys, !values, tensor<5x21xi1>) -> (!mixed, tensor<5xf32>)
  %5, %lse5 = spmd.attention "sd,td,te,t->se" %few, %keys, %values, %bias scale 4.0
      : (!few, !keys, !values, tensor<21x!float>) -> (!mixed, tensor<5xf32>)
  %4:3 = spmd.attention_backward "sd,td,te,st->se" %few, %keys, %values, %mask, %3, %lse3, %5 scale 4.0
      : (!few, !keys, !values, tensor<5x21xi1>, !mixed, tensor<5xf32>, !mixed) -> (!few, !keys, !values)

  // Decoding: ranks split the cache, and blocks split each rank's part.
  %position = spmd.constant dense<1203> : tensor<i64>
  %6, %lse6 = spmd.attention "sgd,td,te->sge" %token, %k_cache, %v_cache, %position
      scale 8.0 causal "st" : (!token, !cache, !cache, tensor<i64>) -> (!token, tensor<1x3xf32>)
  return %0, %1, %2#0, %2#1, %2#2, %3, %4#0, %4#1, %4#2, %5, %6
      : !q, !lse, !q, !k, !k, !mixed, !few, !keys, !values, !mixed, !token
}
