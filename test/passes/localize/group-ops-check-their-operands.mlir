// RUN: shardc-opt %s --split-input-file --verify-diagnostics

func.func @main() {
  // expected-error @+1 {{stands only in a manual region, or in a module that is localized}}
  %rank = spmd.rank : () -> tensor<i64>
  return
}

// -----

!v = tensor<6xf32>
module attributes {spmd.stage = "localized"} {
  spmd.mesh <["x"=4, "y"=2]>
  func.func @main(%a: !v {spmd.extent = #spmd.extent<[22{"x"}]>}) {
    // expected-error @+1 {{result 0 must be 24 x f32}}
    %0 = spmd.group_all_gather %a over <{"x"}> : (!v) -> !v
    // expected-error @+1 {{cannot split dimension 0 of operand 0 into 4 blocks}}
    %1 = spmd.group_all_to_all %a over <{"x"}> : (!v) -> !v
    // expected-error @+1 {{must name its axes in the order of the mesh}}
    %2 = spmd.group_all_reduce "sum" %a over <{"y", "x"}> : (!v) -> !v
    // expected-error @+1 {{or integers by max or min}}
    %3 = spmd.group_all_reduce "max" %a over <{"y"}> : (!v) -> !v
    // expected-error @+1 {{source 1 is no member, or stands twice}}
    %4 = spmd.group_permute %a over <{"y"}> sources [1, 1] : (!v) -> !v
    return
  }
}

// -----

module attributes {spmd.stage = "localized"} {
  spmd.mesh <["x"=4]>
  // expected-error @+1 {{spmd.extent gives each rank 3 x f32}}
  func.func @main(%a: tensor<2xf32> {spmd.extent = #spmd.extent<[10{"x"}]>}) {
    return
  }
}
