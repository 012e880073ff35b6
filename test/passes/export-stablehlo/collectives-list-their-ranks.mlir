// RUN: shardc-opt %s --spmd-export-stablehlo | FileCheck %s --implicit-check-not=spmd.

// CHECK: mhlo.num_partitions = 6 : i32, mhlo.num_replicas = 1 : i32
// CHECK: %arg0: tensor<6x2xf32> {shardc.extent = "[6, 6{\22y\22}]"}
!a = tensor<6x2xf32>
!b = tensor<3xf32>
module attributes {spmd.stage = "localized"} {
spmd.mesh <["x"=2, "y"=3]>
func.func @main(%a: !a {spmd.extent = #spmd.extent<[6, 6{"y"}]>},
                %b: !b {spmd.extent = #spmd.extent<[3]>})
    -> (tensor<i64> {spmd.extent = #spmd.extent<[]>}) {
  // CHECK: "stablehlo.all_gather"(%arg0) {all_gather_dim = 0 : i64, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>
  // CHECK-SAME{LITERAL}: replica_groups = dense<[[0, 3], [1, 4], [2, 5]]> : tensor<3x2xi64>, use_global_device_ids}
  spmd.group_all_gather %a over <{"x"}> : (!a) -> tensor<12x2xf32>

  // One launch carries both tensors, and each member's blocks lie in one row.
  // CHECK: %[[PACKED:.*]] = "stablehlo.concatenate"{{.*}} (tensor<3x4xf32>, tensor<3x1xf32>) -> tensor<3x5xf32>
  // CHECK-NEXT: "stablehlo.reduce_scatter"(%[[PACKED]])
  // CHECK: stablehlo.add
  // CHECK{LITERAL}: replica_groups = dense<[[0, 1, 2], [3, 4, 5]]>
  // CHECK-SAME: use_global_device_ids} : (tensor<3x5xf32>) -> tensor<1x5xf32>
  // CHECK-NOT: reduce_scatter
  spmd.group_reduce_scatter "sum" %a, %b over <{"y"}> : (!a, !b) -> (tensor<2x2xf32>, tensor<1xf32>)

  // CHECK: "stablehlo.all_to_all"{{.*}} split_count = 3 : i64{{.*}} -> tensor<12xf32>
  spmd.group_all_to_all %a over <{"y"}> : (!a) -> !a

  // CHECK: "stablehlo.collective_permute"(%arg1)
  // CHECK-SAME{LITERAL}: source_target_pairs = dense<[[2, 0], [0, 1], [5, 3], [3, 4]]>
  spmd.group_permute %b over <{"y"}> sources [2, 0, -1] : (!b) -> !b

  // CHECK: "stablehlo.partition_id"
  %rank = spmd.rank : () -> tensor<i64>
  return %rank : tensor<i64>
}
}
