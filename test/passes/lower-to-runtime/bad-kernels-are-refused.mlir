// RUN: shardc-opt %s --spmd-lower-to-runtime --split-input-file --verify-diagnostics

!x = tensor<8x8xf32>
module attributes {spmd.stage = "fused"} {
  func.func @main(%x: !x) -> !x {
    // expected-error @below {{has reductions and results that do not share one set of rows}}
    %r = spmd.kernel(%x) {
    ^bb0(%a: !x):
      %columns = spmd.reduce "sum" %a dims [0] : (!x) -> tensor<8xf32>
      %b = spmd.sub %a, %columns : (!x, tensor<8xf32>) -> !x
      spmd.yield %b : !x
    } : (!x) -> !x
    return %r : !x
  }
}

// -----

!x = tensor<8x8xf32>
module attributes {spmd.stage = "fused"} {
  func.func @main(%x: !x) -> !x {
    %r = spmd.kernel(%x) {
    ^bb0(%a: !x):
      // expected-error @below {{cannot stand in a kernel}}
      %b = spmd.softmax %a dim 1 : (!x) -> !x
      spmd.yield %b : !x
    } : (!x) -> !x
    return %r : !x
  }
}

// -----

!x = tensor<8x8xf32>
module attributes {spmd.stage = "fused"} {
  func.func @main(%x: !x) -> !x {
    // expected-error @below {{cannot be run: an earlier pass should have replaced it}}
    %r = spmd.exp %x : (!x) -> !x
    return %r : !x
  }
}

// -----

!x = tensor<8x8xf32>
module attributes {spmd.stage = "planned"} {
  func.func @main(%x: !x) -> !x {
    // expected-error @below {{has a value without a valid spmd.homes}}
    %r = spmd.softmax %x dim 1 {spmd.homes = [["result", 7, 0]]} : (!x) -> !x
    return %r : !x
  }
}
