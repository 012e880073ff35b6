// A branch or a loop depends only on finished values, so all ranks issue the same collectives.
// RUN: %check-plan
// RUN: %check-values

spmd.mesh <["x"=4]>
!t = tensor<800x400xf32>
#rows = #spmd.sharding<[{"x"}, {}]>

// CHECK-LABEL: @loop(
// CHECK: spmd.while
// CHECK: spmd.all_reduce {{.*}} over ["x"] sharded <[]>
// CHECK: spmd.compare {{.*}} sharded <[]>
func.func @loop(%a: !t {spmd.sharding = #rows}) -> (!t {spmd.sharding = #rows}) {
  %limit = spmd.constant dense<50.0> : tensor<f32>
  %r = spmd.while (%a) {
  ^test(%v: !t):
    %top = spmd.reduce "max" %v dims [0, 1] : (!t) -> tensor<f32>
    %go = spmd.compare "lt" %top, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    spmd.yield %go : tensor<i1>
  } do {
  ^body(%v: !t):
    %size = spmd.abs %v : (!t) -> !t
    %next = spmd.add %size, %size : (!t, !t) -> !t
    spmd.yield %next : !t
  } : (!t) -> !t
  return %r : !t
}

// CHECK-LABEL: @branch(
// CHECK: spmd.all_reduce {{.*}} over ["x"] sharded <[]>
// CHECK: spmd.case
// CHECK: spmd.all_reduce {{.*}} over ["x"]
func.func @branch(%a: !t {spmd.sharding = #rows},
                  %votes: tensor<800xi32> {spmd.sharding = #spmd.sharding<[{"x"}]>})
    -> (!t {spmd.sharding = #rows}) {
  %index = spmd.reduce "min" %votes dims [0] : (tensor<800xi32>) -> tensor<i32>
  %r = spmd.case %index {
    spmd.yield %a : !t
  }, {
    %p = spmd.softmax %a dim 0 : (!t) -> !t
    spmd.yield %p : !t
  } : (tensor<i32>) -> !t
  return %r : !t
}
