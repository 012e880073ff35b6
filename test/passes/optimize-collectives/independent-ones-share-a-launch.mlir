// RUN: shardc-opt %s --target cuda --spmd-optimize-collectives | FileCheck %s --implicit-check-not='over ['

!t = tensor<8xf32>
!wide = tensor<65536x8xf32>
!large = tensor<67108864xf32>
#x = #spmd.sharding<[{}], sum{"x"}>
module attributes {spmd.stage = "collectives"} {
  spmd.mesh <["x"=2, "y"=2]>

  // The first waits for the second, and so does its user.
  // CHECK-LABEL: @independent
  // CHECK-NEXT: %[[NEGATED:.*]] = spmd.neg
  // CHECK-NEXT: %[[BOTH:.*]]:2 = spmd.all_reduce %arg0, %[[NEGATED]] over ["x"]
  // CHECK-NEXT: spmd.exp %[[BOTH]]#0
  func.func @independent(%a: !t {spmd.sharding = #x}, %b: !t {spmd.sharding = #x}) -> (!t, !t) {
    %0 = spmd.all_reduce %a over ["x"] sharded <[{}]> : (!t) -> !t
    %1 = spmd.exp %0 sharded <[{}]> : (!t) -> !t
    %2 = spmd.neg %b sharded <[{}], sum{"x"}> : (!t) -> !t
    %3 = spmd.all_reduce %2 over ["x"] sharded <[{}]> : (!t) -> !t
    return %1, %3 : !t, !t
  }

  // Its user would keep a large value alive by waiting, so the second's operand is computed early.
  // CHECK-LABEL: @early
  // CHECK: spmd.neg
  // CHECK-NEXT: spmd.all_reduce %arg0, {{.*}} over ["x"]
  // CHECK-NEXT: spmd.add
  func.func @early(%a: !t {spmd.sharding = #x}, %rows: !wide) -> (!wide, !t) {
    %0 = spmd.all_reduce %a over ["x"] sharded <[{}]> : (!t) -> !t
    %1 = spmd.add %rows, %0 sharded <[{}, {}]> : (!wide, !t) -> !wide
    %2 = spmd.neg %a sharded <[{}], sum{"x"}> : (!t) -> !t
    %3 = spmd.all_reduce %2 over ["x"] sharded <[{}]> : (!t) -> !t
    return %1, %3 : !wide, !t
  }

  // CHECK-LABEL: @dependent
  // CHECK-COUNT-2: spmd.all_reduce %{{[a-z0-9]+}} over ["x"]
  func.func @dependent(%a: !t {spmd.sharding = #x}) -> !t {
    %0 = spmd.all_reduce %a over ["x"] sharded <[{}]> : (!t) -> !t
    %1 = spmd.mul %a, %0 sharded <[{}], sum{"x"}> : (!t, !t) -> !t
    %2 = spmd.all_reduce %1 over ["x"] sharded <[{}]> : (!t) -> !t
    return %2 : !t
  }

  // CHECK-LABEL: @other_axes
  // CHECK-DAG: spmd.all_reduce %arg0 over ["x"]
  // CHECK-DAG: spmd.all_reduce %arg1 over ["y"]
  func.func @other_axes(%a: !t {spmd.sharding = #x},
                        %b: !t {spmd.sharding = #spmd.sharding<[{}], sum{"y"}>}) -> (!t, !t) {
    %0 = spmd.all_reduce %a over ["x"] sharded <[{}]> : (!t) -> !t
    %1 = spmd.all_reduce %b over ["y"] sharded <[{}]> : (!t) -> !t
    return %0, %1 : !t, !t
  }

  // A GPU starts on a large one at once.
  // CHECK-LABEL: @large
  // CHECK: spmd.all_reduce %arg0 over ["x"]
  // CHECK: spmd.all_reduce %arg1 over ["x"]
  func.func @large(%a: !large {spmd.sharding = #x}, %b: !large {spmd.sharding = #x}) -> (!large, !large) {
    %0 = spmd.all_reduce %a over ["x"] sharded <[{}]> : (!large) -> !large
    %1 = spmd.all_reduce %b over ["x"] sharded <[{}]> : (!large) -> !large
    return %0, %1 : !large, !large
  }
}
