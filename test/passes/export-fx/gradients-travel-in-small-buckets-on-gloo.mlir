// RUN: shardc-opt %s --spmd-export-fx | FileCheck %s

// CHECK:      "torch.mm"
// CHECK:      all_reduce_coalesced
// CHECK-NOT:  wait_tensor
// CHECK:      "torch.mm"
// CHECK:      all_reduce_coalesced
// CHECK:      wait_tensor

!x = tensor<8192x2048xf32>
!w = tensor<2048x2048xf32>
#rows = #spmd.sharding<[{"dp"}, {}]>
#whole = #spmd.sharding<[{}, {}]>
module attributes {spmd.host = "pytorch"} {
  spmd.mesh <["dp"=2]>
  func.func @main(%x: !x {spmd.sharding = #rows}, %y: !x {spmd.sharding = #rows})
      -> (!w {spmd.sharding = #whole}, !w {spmd.sharding = #whole}) {
    %a = spmd.einsum "td,tn->dn" %x, %y : (!x, !x) -> !w
    %b = spmd.einsum "td,tn->dn" %y, %y : (!x, !x) -> !w
    return %a, %b : !w, !w
  }
}
