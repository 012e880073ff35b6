// Shardy's ops and attributes. All meshes in use have 8 devices.
sdy.mesh @unused = <["n"=5]>
sdy.mesh @m = <["x"=4, "y"=2]>
sdy.mesh @twin = <["x"=4, "y"=2]>
sdy.mesh @backwards = <["x"=4, "y"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
sdy.mesh @other = <["a"=2, "one"=1, "b"=4]>
sdy.mesh @empty = <[]>
sdy.mesh @single = <[], device_ids=[0]>

!t = tensor<8x16xf32>
!odd = tensor<5x7xbf16>
#rows = #sdy.sharding<@m, [{"x"}, {}]>
#blocks = #sdy.sharding<@m, [{"x"}, {"y"}]>
#columns = #sdy.sharding<@m, [{}, {"x", "y"}]>

func.func @exchanges(%x: !t {sdy.sharding = #blocks}) -> !t {
  %0 = sdy.all_gather [{"x":(2)2}, {"y"}] %x out_sharding=<@m, [{"x":(1)2}, {}]> : !t
  %1 = stablehlo.sine %0 {sdy.sharding = #sdy.sharding_per_value<[<@m, [{"x":(1)2}, {}]>]>} : !t
  %2 = sdy.all_slice [{"y"}, {}] %1 out_sharding=<@m, [{"x":(1)2, "y"}, {}]> : !t
  %3 = sdy.all_to_all [{"y"}: 0->1] %2 out_sharding=<@m, [{"x":(1)2}, {"y"}]> : !t
  %4 = sdy.collective_permute %3 out_sharding=<@backwards, [{"y"}, {"x":(2)2}]> : !t
  return %4 : !t
}

func.func @uneven_exchanges(%x: !odd {sdy.sharding = #blocks}) -> !odd {
  %0 = sdy.all_to_all [{"x"}: 0->1] %x out_sharding=<@m, [{}, {"y", "x"}]> : !odd
  %1 = sdy.all_gather [{}, {"x"}] %0 out_sharding=<@m, [{}, {"y"}]> : !odd
  return %1 : !odd
}

func.func @partial_products(%x: !t {sdy.sharding = #columns},
                            %w: tensor<16x8xf32> {sdy.sharding = #sdy.sharding<@m, [{"x", "y"}, {}]>}) -> tensor<8x8xf32> {
  %0 = stablehlo.dot %x, %w {sdy.sharding = #sdy.sharding_per_value<[<@m, [{}, {}], unreduced={"x", "y"}>]>} : (!t, tensor<16x8xf32>) -> tensor<8x8xf32>
  %1 = sdy.reduce_scatter [{"x"}, {}] %0 out_sharding=<@m, [{"x"}, {}], unreduced={"y"}> : tensor<8x8xf32>
  %2 = sdy.all_reduce {"y"} %1 out_sharding=<@m, [{"x"}, {}]> : tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

func.func @into_sums(%x: !t {sdy.sharding = #rows}) -> !t {
  %0 = sdy.sharded_to_unreduced [{"x"}, {}] %x out_sharding=<@m, [{}, {}], unreduced={"x"}> : !t
  %1 = sdy.replicated_to_unreduced {"y"} %0 out_sharding=<@m, [{}, {}], unreduced={"x", "y"}> : !t
  %2 = sdy.all_reduce {"x", "y"} %1 out_sharding=<@m, [{}, {}]> : !t
  return %2 : !t
}

func.func @uneven_into_sums(%x: !odd {sdy.sharding = #blocks}) -> (!odd {sdy.sharding = #sdy.sharding<@m, [{"x":(1)2}, {}], unreduced={"x":(2)2, "y"}>}) {
  %0 = sdy.sharded_to_unreduced [{"x":(2)2}, {"y"}] %x out_sharding=<@m, [{"x":(1)2}, {}], unreduced={"x":(2)2, "y"}> : !odd
  return %0 : !odd
}

func.func @nothing_to_reduce(%x: !t {sdy.sharding = #rows}) -> !t {
  %0 = sdy.all_reduce {"y"} %x out_sharding=<@m, [{"x"}, {}]> : !t
  return %0 : !t
}

func.func @unreduced_ports(%x: !t {sdy.sharding = #sdy.sharding<@m, [{}, {}], unreduced={"x"}>},
                           %p: tensor<6xi1> {sdy.sharding = #sdy.sharding<@m, [{"y"}], unreduced={"x"}>})
    -> (!t {sdy.sharding = #sdy.sharding<@m, [{"x"}, {}], unreduced={"y"}>}, tensor<6xi1>) {
  %0 = stablehlo.multiply %x, %x : !t
  %1 = stablehlo.not %p : tensor<6xi1>
  return %0, %1 : !t, tensor<6xi1>
}

func.func @named(%x: !t {sdy.sharding = #rows}, %token_free: tensor<f32>) -> !t {
  %0:2 = sdy.named_computation<"outer">(%x, %token_free) in_shardings=[<@m, [{}, {"y", ?}p1]>, <@m, []>] out_shardings=[<@twin, [{"y"}, {?}]>, <@m, [{}, {}], replicated={"x"}>] (%a: !t, %s: tensor<f32>) {
    %edge = sdy.data_flow_edge %a sharding=<@m, [{?}, {"y", ?}]> : !t
    %inner = sdy.named_computation<"inner">(%edge) (%b: !t) {
      %c = stablehlo.cosine %b : !t
      sdy.return %c : !t
    } : (!t) -> !t
    %wide = stablehlo.broadcast %s, sizes = [8, 16] : (tensor<f32>) -> !t
    sdy.return %inner, %wide : !t, !t
  } : (!t, tensor<f32>) -> (!t, !t)
  %1 = sdy.data_flow_edge %0#0 : !t
  %2 = sdy.propagation_barrier %1 allowed_direction=BACKWARD : !t
  sdy.sharding_group %2 group_id=3 : !t
  %c = sdy.constant {sdy.sharding = #sdy.sharding_per_value<[#blocks]>} dense<2.0> : !t
  %3 = stablehlo.add %2, %0#1 {sdy.sharding_rule = #sdy.op_sharding_rule<([i, j], [i, j])->([i, j]) {i=8, j=16}>} : !t
  %4 = call @callee(%3, %c) {sdy.sharding = #sdy.sharding_per_value<[#columns]>} : (!t, !t) -> !t
  return %4 : !t
}

func.func private @callee(%a: !t {sdy.sharding = #blocks}, %b: !t) -> (!t {sdy.sharding = #rows}) {
  %0 = stablehlo.multiply %a, %b : !t
  return %0 : !t
}

func.func @several_meshes(%x: !t {sdy.sharding = #sdy.sharding<@other, [{"b", "one"}, {"a"}]>}, %y: !t {sdy.sharding = #sdy.sharding<@empty, [{}, {}]>})
    -> (!t {sdy.sharding = #sdy.sharding<mesh<["all"=8]>, [{"all":(2)4}, {"all":(1)2, ?}]>}) {
  %0 = stablehlo.subtract %x, %y {sdy.sharding = #sdy.sharding_per_value<[#blocks]>} : !t
  %1 = stablehlo.abs %0 {sdy.sharding = #sdy.sharding_per_value<[<@single, []>]>} : !t
  %2 = sdy.reshard %1 <@other, [{"one"}, {"b":(1)2}], replicated={"a"}> : !t
  return %2 : !t
}

!pair = tuple<tensor<i32>, tuple<!t, tuple<>>>
func.func @tuples_and_tokens(%x: !t {sdy.sharding = #blocks}) -> !t {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %first = stablehlo.create_token : !stablehlo.token
  %end:3 = stablehlo.while(%i = %zero, %y = %x, %token = %first) : tensor<i32>, !t, !stablehlo.token cond {
    %three = stablehlo.constant dense<3> : tensor<i32>
    %goes = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes : tensor<i1>
  } do {
    %none = stablehlo.tuple : tuple<>
    %inner = stablehlo.tuple %y, %none : tuple<!t, tuple<>>
    %state = stablehlo.tuple %i, %inner : !pair
    %next = func.call @step(%state) : (!pair) -> !pair
    %j = stablehlo.get_tuple_element %next[0] : (!pair) -> tensor<i32>
    %rest = stablehlo.get_tuple_element %next[1] : (!pair) -> tuple<!t, tuple<>>
    %z = stablehlo.get_tuple_element %rest[0] : (tuple<!t, tuple<>>) -> !t
    %later = stablehlo.after_all %token, %first : !stablehlo.token
    stablehlo.return %j, %z, %later : tensor<i32>, !t, !stablehlo.token
  }
  return %end#1 : !t
}

func.func private @step(%state: !pair) -> !pair {
  %i = stablehlo.get_tuple_element %state[0] : (!pair) -> tensor<i32>
  %rest = stablehlo.get_tuple_element %state[1] : (!pair) -> tuple<!t, tuple<>>
  %x = stablehlo.get_tuple_element %rest[0] : (tuple<!t, tuple<>>) -> !t
  %none = stablehlo.get_tuple_element %rest[1] : (tuple<!t, tuple<>>) -> tuple<>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %j = stablehlo.add %i, %one : tensor<i32>
  %y = stablehlo.cosine %x : !t
  %inner = stablehlo.tuple %y, %none : tuple<!t, tuple<>>
  %next = stablehlo.tuple %j, %inner : !pair
  return %next : !pair
}

!v = tensor<16xf32>
func.func @products(%x: !t {sdy.sharding = #blocks}, %v: !v, %u: tensor<8xf32>) -> (tensor<8xf32>, !v, tensor<f32>, tensor<16x8xf32>, !v) {
  %0 = stablehlo.dot %x, %v : (!t, !v) -> tensor<8xf32>
  %1 = stablehlo.dot %u, %x : (tensor<8xf32>, !t) -> !v
  %2 = stablehlo.dot %v, %1 : (!v, !v) -> tensor<f32>
  %3 = stablehlo.einsum %x, %u, config = "ab,a->ba" : (!t, tensor<8xf32>) -> tensor<16x8xf32>
  %4 = stablehlo.einsum %x, %x, config = "ab,ab->b" : (!t, !t) -> !v
  return %0, %1, %2, %3, %4 : tensor<8xf32>, !v, tensor<f32>, tensor<16x8xf32>, !v
}

!n = tensor<5x6x3xf32>
!f = tensor<6xf32>
func.func @batch_norms(%x: !n {sdy.sharding = #sdy.sharding<@m, [{"x"}, {"y"}, {}]>}, %scale: !f, %offset: !f, %grad: !n) -> (!n, !f, !f, !n, !n, !f, !f) {
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) {epsilon = 0.01 : f32, feature_index = 1} : (!n, !f, !f) -> (!n, !f, !f)
  %z = "stablehlo.batch_norm_inference"(%grad, %scale, %offset, %mean, %variance) {epsilon = 0.1 : f32, feature_index = 1} : (!n, !f, !f, !f, !f) -> !n
  %g:3 = "stablehlo.batch_norm_grad"(%x, %scale, %mean, %variance, %grad) {epsilon = 0.01 : f32, feature_index = 1} : (!n, !f, !f, !f, !n) -> (!n, !f, !f)
  return %y, %mean, %variance, %z, %g#0, %g#1, %g#2 : !n, !f, !f, !n, !n, !f, !f
}

func.func @old_indexing(%x: !n {sdy.sharding = #sdy.sharding<@m, [{"y"}, {"x"}, {}]>}, %i: tensor<5x4xi32>) -> (tensor<5x4x3xf32>, !n, tensor<i32>) {
  %0 = "stablehlo.torch_index_select"(%x, %i) {dim = 1, batch_dims = 1} : (!n, tensor<5x4xi32>) -> tensor<5x4x3xf32>
  %1 = "stablehlo.map"(%x, %x) ({
  ^body(%a: tensor<f32>, %b: tensor<f32>):
    %e = stablehlo.exponential %a : tensor<f32>
    %d = stablehlo.subtract %e, %b : tensor<f32>
    stablehlo.return %d : tensor<f32>
  }) {dimensions = array<i64: 0, 1, 2>} : (!n, !n) -> !n
  %2 = stablehlo.get_dimension_size %x, dim = 1 : (!n) -> tensor<i32>
  return %0, %1, %2 : tensor<5x4x3xf32>, !n, tensor<i32>
}

!keys = tensor<11x3xi32>
!values = tensor<11x3xf32>
func.func @any_comparator(%k: !keys {sdy.sharding = #blocks}, %v: !values) -> (!keys, !values) {
  %0:2 = "stablehlo.sort"(%k, %v) ({
  ^body(%a: tensor<i32>, %b: tensor<i32>, %c: tensor<f32>, %d: tensor<f32>):
    %three = stablehlo.constant dense<3> : tensor<i32>
    %p = stablehlo.remainder %a, %three : tensor<i32>
    %q = stablehlo.remainder %b, %three : tensor<i32>
    %less = stablehlo.compare GT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %less : tensor<i1>
  }) {dimension = 0, is_stable = true} : (!keys, !values) -> (!keys, !values)
  return %0#0, %0#1 : !keys, !values
}

// The indices run from 0 to 5, so some collide and some are out of range.
!table = tensor<5x3xf32>
func.func @any_scatter(%x: !table {sdy.sharding = #blocks}, %y: !table, %i: tensor<11x1xi32>, %u: !values {sdy.sharding = #rows}) -> (!table, !table) {
  %0:2 = "stablehlo.scatter"(%x, %y, %i, %u, %u) ({
  ^body(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>, %d: tensor<f32>):
    %p = stablehlo.multiply %b, %c : tensor<f32>
    %q = stablehlo.subtract %d, %a : tensor<f32>
    stablehlo.return %p, %q : tensor<f32>, tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
    : (!table, !table, tensor<11x1xi32>, !values, !values) -> (!table, !table)
  return %0#0, %0#1 : !table, !table
}

func.func @xla_calls(%x: !t {sdy.sharding = #blocks}) -> (!t, tensor<8x3xf32>, tensor<8x3xi32>) {
  %0 = stablehlo.custom_call @mhlo.erf(%x) {mhlo.attributes = {}, mhlo.version = 1} : (!t) -> !t
  %1:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 3, largest = true}, mhlo.version = 1} : (!t) -> (tensor<8x3xf32>, tensor<8x3xi32>)
  return %0, %1#0, %1#1 : !t, tensor<8x3xf32>, tensor<8x3xi32>
}

func.func @sizes_as_operands(%x: !t {sdy.sharding = #blocks}) -> tensor<3x5xf32> {
  %start = stablehlo.constant dense<[1, 6]> : tensor<2xi32>
  %limit = stablehlo.constant dense<[4, 11]> : tensor<2xi32>
  %strides = stablehlo.constant dense<1> : tensor<2xi32>
  %0 = stablehlo.real_dynamic_slice %x, %start, %limit, %strides : (!t, tensor<2xi32>, tensor<2xi32>, tensor<2xi32>) -> tensor<3x5xf32>
  return %0 : tensor<3x5xf32>
}

func.func @approximate_top_k(%x: !t {sdy.sharding = #blocks}) -> (tensor<2x16xf32>, tensor<2x16xi32>) {
  %i = stablehlo.iota dim = 0 : tensor<8x16xi32>
  %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %none = stablehlo.constant dense<-1> : tensor<i32>
  %0:2 = stablehlo.custom_call @ApproxTopK(%x, %i, %least, %none) {called_computations = [@greater], mhlo.backend_config = {aggregate_to_topk = true, is_fallback = true, recall_target = 0.9 : f32, reduction_dim = 0, reduction_input_size_override = -1, top_k = 2}}
    : (!t, tensor<8x16xi32>, tensor<f32>, tensor<i32>) -> (tensor<2x16xf32>, tensor<2x16xi32>)
  return %0#0, %0#1 : tensor<2x16xf32>, tensor<2x16xi32>
}

func.func private @greater(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
  %0 = stablehlo.compare GT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
  return %0 : tensor<i1>
}
