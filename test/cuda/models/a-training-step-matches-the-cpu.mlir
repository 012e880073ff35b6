// RUN: %check-cuda %s
// One transformer layer with a tied head, sharded by FSDP and Megatron. Weights change in place.
spmd.mesh <["dp"=2, "tp"=2]>

!float = f32
!ids = tensor<4x9xi32>
!h = tensor<4x9x16x!float>
!heads = tensor<4x9x2x8x!float>
!inner = tensor<4x9x40x!float>
!logits = tensor<4x9x51x!float>
!table = tensor<51x16x!float>
!qk = tensor<16x2x8x!float>
!up = tensor<16x40x!float>
!down = tensor<40x16x!float>
!gain = tensor<16x!float>
#batch = #spmd.sharding<[{"dp"}, {}]>
#rows = #spmd.sharding<[{"tp"}, {"dp"}]>
#columns = #spmd.sharding<[{"dp"}, {"tp"}]>
#heads = #spmd.sharding<[{"dp"}, {"tp"}, {}]>

func.func @main(%table: !table {spmd.sharding = #rows}, %wq: !qk {spmd.sharding = #heads},
                %wk: !qk {spmd.sharding = #heads}, %wo: !qk {spmd.sharding = #heads},
                %up: !up {spmd.sharding = #columns}, %down: !down {spmd.sharding = #rows}, %gain: !gain,
                %ids: !ids {spmd.sharding = #batch}, %targets: !ids {spmd.sharding = #batch})
    -> (tensor<f32>, !table {spmd.updates = 0}, !qk {spmd.updates = 1}, !qk {spmd.updates = 2},
        !qk {spmd.updates = 3}, !up {spmd.updates = 4}, !down {spmd.updates = 5}, !gain {spmd.updates = 6}) {
  %x = spmd.embedding %table, %ids : (!table, !ids) -> !h
  %normal = spmd.layer_norm %x, %gain epsilon 1.0e-5 {rms} : (!h, !gain) -> !h
  %q = spmd.einsum "bsd,dhe->bshe" %normal, %wq : (!h, !qk) -> !heads
  %k = spmd.einsum "bsd,dhe->bshe" %normal, %wk : (!h, !qk) -> !heads
  %mixed, %lse = spmd.attention "bshd,bthd,bthe->bshe" %q, %k, %k scale 0.35 causal "st"
      : (!heads, !heads, !heads) -> (!heads, tensor<4x9x2xf32>)
  %attended = spmd.einsum "bshe,dhe->bsd" %mixed, %wo : (!heads, !qk) -> !h
  %y = spmd.add %x, %attended : (!h, !h) -> !h
  %wide = spmd.einsum "bsd,df->bsf" %y, %up : (!h, !up) -> !inner
  %active = spmd.tanh %wide : (!inner) -> !inner
  %narrow = spmd.einsum "bsf,fd->bsd" %active, %down : (!inner, !down) -> !h
  %z = spmd.add %y, %narrow : (!h, !h) -> !h
  %logits = spmd.einsum "bsd,vd->bsv" %z, %table : (!h, !table) -> !logits
  %loss, %rows = spmd.cross_entropy "mean" %logits, %targets
      : (!logits, !ids) -> (tensor<f32>, tensor<4x9xf32>)

  %g:7 = spmd.gradient %loss wrt %table, %wq, %wk, %wo, %up, %down, %gain
      : (tensor<f32>, !table, !qk, !qk, !qk, !up, !down, !gain) -> (!table, !qk, !qk, !qk, !up, !down, !gain)
  %0 = spmd.sub %table, %g#0 : (!table, !table) -> !table
  %1 = spmd.sub %wq, %g#1 : (!qk, !qk) -> !qk
  %2 = spmd.sub %wk, %g#2 : (!qk, !qk) -> !qk
  %3 = spmd.sub %wo, %g#3 : (!qk, !qk) -> !qk
  %4 = spmd.sub %up, %g#4 : (!up, !up) -> !up
  %5 = spmd.sub %down, %g#5 : (!down, !down) -> !down
  %6 = spmd.sub %gain, %g#6 : (!gain, !gain) -> !gain
  return %loss, %0, %1, %2, %3, %4, %5, %6 : tensor<f32>, !table, !qk, !qk, !qk, !up, !down, !gain
}
