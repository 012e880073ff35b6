// A collective is spelled in two parts: its launch, and at its spmd.wait all that reads its
// results. Whatever its number of tensors, it is one call of torch.ops._c10d_functional.
#include "lib/sharding/groups.h"
#include "passes/export_fx/speller.h"

// Python turns {"group": axes} into the name of this rank's process group, and {"order": axes}
// into the members in the order in which that group numbers them, or None if that is theirs.
static const char *group_json(Speller *s, Op op, const char *key) {
  AxisList axes = group_axes(s->program, op);
  g_autoptr(GString) text = g_string_new(NULL);
  g_string_printf(text, "{\"%s\": [", key);
  for (int i = 0; i < axes.count; i++)
    g_string_append_printf(text, "%s[%d, %d]", i ? ", " : "", axes.axes[i].stride,
                           axes.axes[i].size);
  return program_intern_text(s->program, g_string_append(text, "]}")->str);
}

static int member_count(Speller *s, Op op) {
  AxisList axes = group_axes(s->program, op);
  return axes_ranks(&axes);
}

// Gloo's reduce-scatter is an all-reduce, which sends twice the bytes. So on the CPU the members
// exchange their blocks, and each adds up its own.
static bool is_exchange(Speller *s, Op op) {
  OpKind kind = op_kind(op);
  return kind == OP_GROUP_ALL_TO_ALL || kind == OP_GROUP_PERMUTE ||
         (kind == OP_GROUP_REDUCE_SCATTER && s->target == TARGET_CPU);
}

// Neither gloo nor NCCL has 16-bit integers.
static DType sent_type(Op op) {
  DType type = dtype_of(operand(op, 0));
  return held_type(type) == SHARDC_I16 ? SHARDC_I32 : type;
}

// The type whose order a reduction follows, for emit_order_flip.
static DType order_type(Op op) {
  bool compares = attr_is(op, "kind", "max") || attr_is(op, "kind", "min");
  return compares ? dtype_of(operand(op, 0)) : SHARDC_I8;
}

static Shape block_shape(Call *x, int blocks) {
  return (Shape){x->shape.type, 2, {blocks, shape_elements(&x->shape) / blocks}};
}

// Takes the blocks of dimension 0 from the order of the members to that of the process group, or
// back.
static Call *emit_reordered(Speller *s, Op op, Call *x, bool to_members) {
  return as_view(emit(s->listing, x->shape,
                      to_members ? "shardc.from_group_order" : "shardc.to_group_order", "%v, %s", x,
                      group_json(s, op, "order")));
}

// The tensors travel side by side, in a matrix with a row for each block.
static Call *launch_exchange(Speller *s, Op op, Call **inputs) {
  CallListing *listing = s->listing;
  bool permutes = op_kind(op) == OP_GROUP_PERMUTE;
  int members = member_count(s, op), count = operand_count(op);
  Shape shape = {sent_type(op), 2, {permutes ? 1 : members, 0}};
  for (int i = 0; i < count; i++) {
    inputs[i] = emit_reshape(listing, inputs[i], block_shape(inputs[i], (int)shape.dims[0]));
    shape.dims[1] += inputs[i]->shape.dims[1];
  }
  Call *matrix = count == 1 ? emit_contiguous(listing, inputs[0])
                            : emit(listing, shape, "torch.cat", "[%V], 1", inputs, count);
  g_autofree int64_t *rows = g_new(int64_t, members);
  for (int i = 0; i < members; i++)
    rows[i] = permutes ? mlirDenseI64ArrayGetElement(attr(op, "sources"), i) : 1;
  const char *group = group_json(s, op, "group");
  if (permutes)
    return emit(listing, shape, "shardc.permute", "%v, {'peers': [%L, %s]}, %s", matrix, rows,
                members, group_json(s, op, "axes"), group);
  return emit(listing, shape, "_c10d_functional.all_to_all_single", "%v, %L, %L, %s",
              emit_reordered(s, op, matrix, false), rows, members, rows, members, group);
}

static Call *launch_coalesced(Speller *s, Op op, Call **inputs) {
  CallListing *listing = s->listing;
  int members = member_count(s, op), count = operand_count(op);
  const char *kind = attr_string(op, "kind"), *group = group_json(s, op, "group");
  for (int i = 0; i < count; i++) {
    inputs[i] = emit_contiguous(listing, inputs[i]);
    if (op_kind(op) == OP_GROUP_REDUCE_SCATTER)
      inputs[i] = emit_reordered(s, op, inputs[i], false);
  }
  Shape none = {0};
  if (op_kind(op) == OP_GROUP_ALL_GATHER)
    return emit(listing, none, "_c10d_functional.all_gather_into_tensor_coalesced", "[%V], %d, %s",
                inputs, count, members, group);
  if (op_kind(op) == OP_GROUP_ALL_REDUCE)
    return emit(listing, none, "_c10d_functional.all_reduce_coalesced", "[%V], '%s', %s", inputs,
                count, kind, group);
  return emit(listing, none, "_c10d_functional.reduce_scatter_tensor_coalesced",
              "[%V], '%s', %d, %s", inputs, count, kind, members, group);
}

// The op's first result stands for the launch, which only the wait reads.
static Call *spell_launch(Speller *s, Op op) {
  g_autofree Call **inputs = operand_calls(s, op);
  for (int i = 0; i < operand_count(op); i++)
    inputs[i] = emit_convert(s->listing, emit_order_flip(s->listing, inputs[i], order_type(op)),
                             sent_type(op));
  return holding_inputs((is_exchange(s, op) ? launch_exchange : launch_coalesced)(s, op, inputs));
}

static Call *emit_wait(CallListing *listing, Call *x) {
  Call *call = as_view(emit(listing, x->shape, "_c10d_functional.wait_tensor", "%v", x));
  call->is_contiguous = true;
  return call;
}

// The matrix that an exchange gives, with the rows added up if it is a reduce-scatter.
static Call *finish_exchange(Speller *s, Op launch) {
  Call *matrix = emit_wait(s->listing, call_of(s, result(launch, 0)));
  if (op_kind(launch) == OP_GROUP_PERMUTE)
    return as_view(emit(s->listing, matrix->shape, "shardc.received_row", "%v", matrix));
  if (op_kind(launch) == OP_GROUP_ALL_TO_ALL)
    return emit_reordered(s, launch, matrix, true);
  const char *kind = attr_string(launch, "kind");
  Shape row = shape_reduced(matrix->shape, 1, true);
  if (g_str_equal(kind, "max") || g_str_equal(kind, "min"))
    return emit(s->listing, row, g_str_equal(kind, "max") ? ".amax" : ".amin", "%v, 0, true",
                matrix);
  return emit(s->listing, row, g_str_equal(kind, "sum") ? ".sum" : ".prod",
              "%v, 0, true; 'dtype': %t", matrix, row.type);
}

static Call *spell_wait(Speller *s, Op wait) {
  CallListing *listing = s->listing;
  Op launch = defining_op(operand(wait, 0));
  Call *matrix = is_exchange(s, launch) ? finish_exchange(s, launch) : NULL;
  int64_t column = 0;
  for (int i = 0; i < result_count(wait); i++) {
    Shape shape = shape_of(s->program, result(wait, i));
    Call *x;
    if (matrix) {
      int64_t width = shape_elements(&shape) / matrix->shape.dims[0];
      x = emit_reshape(listing, emit_slice(listing, matrix, 1, column, width, 1), shape);
      column += width;
    } else {
      x = emit_wait(listing, emit_item(listing, call_of(s, result(launch, 0)), i,
                                       shape_retyped(shape, sent_type(launch))));
      x = op_kind(launch) == OP_GROUP_ALL_GATHER ? emit_reordered(s, launch, x, true) : x;
    }
    x = emit_order_flip(listing, emit_convert(listing, x, shape.type), order_type(launch));
    define_value(s, result(wait, i), x);
  }
  return call_of(s, result(wait, 0));
}

// The host needs the sizes, so nothing would be gained by waiting later.
static Call *spell_ragged_all_to_all(Speller *s, Op op) {
  Shape shape = spelled_shape(s, op);
  return emit(s->listing, shape, "shardc.ragged_all_to_all", "%v, %v, %l, %s, %s",
              operand_call(s, op, 0), operand_call(s, op, 1), shape.dims[0],
              group_json(s, op, "order"), group_json(s, op, "group"));
}

const SpellingRow fx_collective_spellings[] = {
    {OP_GROUP_ALL_REDUCE, spell_launch},
    {OP_GROUP_ALL_GATHER, spell_launch},
    {OP_GROUP_REDUCE_SCATTER, spell_launch},
    {OP_GROUP_ALL_TO_ALL, spell_launch},
    {OP_GROUP_PERMUTE, spell_launch},
    {OP_RAGGED_ALL_TO_ALL, spell_ragged_all_to_all},
    {OP_WAIT, spell_wait},
    {0},
};
