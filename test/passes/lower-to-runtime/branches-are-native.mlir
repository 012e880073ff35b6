// RUN: shardc-opt %s --spmd-lower-to-runtime | FileCheck %s

!x = tensor<4xf32>
!index = tensor<i32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK: %[[INDEX:.*]] = llvm.call @shardc_rt_condition
  // CHECK: %[[FIRST:.*]] = llvm.icmp "eq" %[[INDEX]]
  // CHECK: llvm.cond_br %[[FIRST]], ^[[THEN:bb[0-9]+]], ^[[ELSE:bb[0-9]+]]
  // CHECK: ^[[THEN]]:
  // CHECK: llvm.call @shardc_rt_softmax
  // CHECK: ^[[ELSE]]:
  // CHECK: llvm.call @shardc_rt_copy
  func.func @main(%x: !x, %index: !index) -> !x {
    %r = spmd.case %index {
      %s = spmd.softmax %x dim 0 : (!x) -> !x
      spmd.yield %s : !x
    }, {
      spmd.yield %x : !x
    } : (!index) -> !x
    return %r : !x
  }
}
