// RUN: shardc-opt %s --spmd-plan-memory | FileCheck %s --implicit-check-not=spmd.copy

!cache = tensor<512x64xf32>
!row = tensor<1x64xf32>
!at = tensor<1xi32>

module attributes {spmd.stage = "partitioned"} {
  // CHECK-LABEL: @state
  // CHECK-SAME: spmd.arena_bytes = 0
  // CHECK: spmd.homes = {{\[}}["argument", 0, 0]]
  func.func @state(%cache: !cache {spmd.name = "cache"}, %row: !row, %at: !at) -> (!cache {spmd.updates = 0}) {
    %new = spmd.scatter "set" "td,s->sd" %cache, %row, %at : (!cache, !row, !at) -> !cache
    return %new : !cache
  }

  // An input belongs to the caller.
  // CHECK-LABEL: @input
  // CHECK-NEXT: spmd.copy %arg0 {spmd.homes = {{\[}}["result", 0, 0]]}
  // CHECK: spmd.homes = {{\[}}["result", 0, 0]]
  func.func @input(%cache: !cache, %row: !row, %at: !at) -> !cache {
    %new = spmd.scatter "set" "td,s->sd" %cache, %row, %at : (!cache, !row, !at) -> !cache
    return %new : !cache
  }

  // CHECK-LABEL: @swap
  // CHECK-NEXT: %[[B:.*]] = spmd.copy %arg1 {spmd.homes = {{\[}}["arena"
  // CHECK-NEXT: %[[A:.*]] = spmd.copy %arg0 {spmd.homes = {{\[}}["arena"
  // CHECK-NEXT: spmd.copy %[[B]] {spmd.homes = {{\[}}["argument", 0, 0]]}
  // CHECK-NEXT: spmd.copy %[[A]] {spmd.homes = {{\[}}["argument", 1, 0]]}
  func.func @swap(%a: !row {spmd.name = "a"}, %b: !row {spmd.name = "b"})
      -> (!row {spmd.updates = 0}, !row {spmd.updates = 1}) {
    return %b, %a : !row, !row
  }
}
