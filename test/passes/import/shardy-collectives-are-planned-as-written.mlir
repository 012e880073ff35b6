// RUN: shardc-opt %s --spmd-import-stablehlo --spmd-simplify --spmd-insert-collectives \
// RUN:   | FileCheck %s --implicit-check-not=" over "
// RUN: shardc check %s

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "m"}> : () -> ()
!t = tensor<64x64xf32>

// CHECK-LABEL: @exchanges
func.func @exchanges(%x: !t {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}]>}) -> !t {
  // CHECK: spmd.all_to_all {{.*}} over ["x"]
  %0 = "sdy.all_to_all"(%x) <{out_sharding = #sdy.sharding<@m, [{}, {"x"}]>, params = #sdy<all_to_all_param_list[{"x"}: 0->1]>}> : (!t) -> !t
  %1 = "stablehlo.sine"(%0) {sdy.sharding = #sdy.sharding_per_value<[<@m, [{}, {"x"}]>]>} : (!t) -> !t
  // CHECK: spmd.all_gather {{.*}} over ["x"]
  %2 = "sdy.all_gather"(%1) <{gathering_axes = #sdy<list_of_axis_ref_lists[{}, {"x"}]>, out_sharding = #sdy.sharding<@m, [{}, {}]>}> : (!t) -> !t
  return %2 : !t
}

// CHECK-LABEL: @shards_become_terms_in_place
func.func @shards_become_terms_in_place(%x: !t {sdy.sharding = #sdy.sharding<@m, [{"x"}, {"y"}]>})
    -> (!t {sdy.sharding = #sdy.sharding<@m, [{}, {}], unreduced={"x", "y"}>}) {
  %0 = "sdy.sharded_to_unreduced"(%x) <{axes = #sdy<list_of_axis_ref_lists[{"x"}, {"y"}]>, out_sharding = #sdy.sharding<@m, [{}, {}], unreduced={"x", "y"}>}> : (!t) -> !t
  return %0 : !t
}

// CHECK-LABEL: @extrema
// CHECK-SAME: max{"x"}
// CHECK-SAME: min{"y"}
func.func @extrema(%x: !t {sdy.sharding = #sdy.sharding<@m, [{}, {}], unreduced=max{"x"}>})
    -> (!t {sdy.sharding = #sdy.sharding<@m, [{}, {}], unreduced=min{"y"}>}) {
  // CHECK: spmd.all_reduce {{.*}} over ["x"]
  %0 = "sdy.all_reduce"(%x) <{out_sharding = #sdy.sharding<@m, [{}, {}]>, reduction_axes = #sdy<axis_ref_list{"x"}>, reduction_op = 1 : i32}> : (!t) -> !t
  %1 = "sdy.replicated_to_unreduced"(%0) <{axes = #sdy<axis_ref_list{"y"}>, out_sharding = #sdy.sharding<@m, [{}, {}], unreduced=min{"y"}>}> : (!t) -> !t
  return %1 : !t
}
