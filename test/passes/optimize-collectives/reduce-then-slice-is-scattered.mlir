// RUN: shardc-opt %s --spmd-optimize-collectives | FileCheck %s --implicit-check-not='over ['

!t = tensor<8x8xf32>
#pending = #spmd.sharding<[{}, {}], sum{"x"}>
module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=4]>

  // CHECK-LABEL: @sliced
  // CHECK-NEXT: spmd.reduce_scatter %arg0 over ["x"] sharded <[{"x"}, {}]>
  // CHECK-NEXT: return
  func.func @sliced(%a: !t {spmd.sharding = #pending}) -> !t {
    %whole = spmd.all_reduce %a over ["x"] sharded <[{}, {}]> : (!t) -> !t
    %rows = spmd.local_slice %whole sharded <[{"x"}, {}]> : (!t) -> !t
    return %rows : !t
  }

  // CHECK-LABEL: @also_needed_whole
  // CHECK-NEXT: spmd.all_reduce %arg0 over ["x"]
  func.func @also_needed_whole(%a: !t {spmd.sharding = #pending}) -> (!t, !t) {
    %whole = spmd.all_reduce %a over ["x"] sharded <[{}, {}]> : (!t) -> !t
    %rows = spmd.local_slice %whole sharded <[{"x"}, {}]> : (!t) -> !t
    return %rows, %whole : !t, !t
  }
}
