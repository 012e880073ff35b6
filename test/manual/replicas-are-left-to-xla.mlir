// RUN: shardc-opt %s --spmd-export-stablehlo | FileCheck %s
// RUN: not shardc compile %s -o %t.so 2>&1 | FileCheck %s --check-prefix=NATIVE
// RUN: sed 's/handle = 0/handle = 1/' %s | not shardc-opt --spmd-import-stablehlo 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHANNEL

func.func @main(%x: tensor<4xf32>) -> tensor<8xf32> {
  // CHECK: "stablehlo.all_gather"{{.*}}replica_groups = dense<{{\[\[}}1, 0]]>
  // NATIVE: :[[@LINE+2]]:{{.*}} stablehlo.all_gather is not supported in a native library
  // CHANNEL: :[[@LINE+1]]:{{.*}} stands outside an sdy.manual_computation
  %0 = "stablehlo.all_gather"(%x) <{all_gather_dim = 0,
      channel_handle = #stablehlo.channel_handle<handle = 0, type = 0>,
      replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>}> : (tensor<4xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
