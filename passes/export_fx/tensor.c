// Constants, changes of shape, and the ops that run along dimensions.
#include "lib/ir/constant.h"
#include "passes/export_fx/speller.h"
#include "runtime/core/elements.h"

#include <math.h>

static const char *element_literal(Program *program, MlirAttribute dense, DType type, int64_t at) {
  if (dtype_is_fp8(type))
    return integer_literal(program, SHARDC_U8,
                           fp8_of_float(fp8_format(type), (float)constant_float(dense, at)));
  return dtype_is_float(type) ? float_literal(program, constant_float(dense, at))
                              : integer_literal(program, type, constant_integer(dense, at));
}

static Call *spell_constant(Speller *s, Op op) {
  Shape shape = spelled_shape(s, op);
  MlirAttribute dense = attr(op, "value");
  if (mlirDenseElementsAttrIsSplat(dense)) {
    const char *literal = element_literal(s->program, dense, shape.type, 0);
    return emit_expand(s->listing, emit_full(s->listing, (Shape){shape.type}, literal), shape);
  }
  g_autoptr(GString) elements = g_string_new(NULL);
  for (int64_t i = 0; i < shape_elements(&shape); i++)
    g_string_append_printf(elements, "%s%s", i ? ", " : "",
                           element_literal(s->program, dense, shape.type, i));
  return as_shared(emit(s->listing, shape, ".to", "{'tensor': [%t, %S, [%s]]}, '$device'",
                        shape.type, &shape, elements->str));
}

static Call *spell_rank(Speller *s, Op op) {
  Call *rank = emit_full(s->listing, spelled_shape(s, op), "\"$rank\"");
  rank->literal = NULL;
  return rank;
}

static Call *spell_iota(Speller *s, Op op) {
  Shape shape = spelled_shape(s, op);
  int dim = attr_dim(op, shape.rank);
  Call *range = emit_convert(s->listing, emit_range(s->listing, shape.dims[dim]), shape.type);
  range = emit_reshape(s->listing, range, shape_reduced(shape, ~(1U << dim), true));
  return emit_expand(s->listing, range, shape);
}

static Call *spell_broadcast(Speller *s, Op op) {
  return emit_expand(s->listing, operand_call(s, op, 0), spelled_shape(s, op));
}

static Call *spell_reshape(Speller *s, Op op) {
  return emit_reshape(s->listing, operand_call(s, op, 0), spelled_shape(s, op));
}

static Call *spell_transpose(Speller *s, Op op) {
  Ints dims = attr_ints(op, "dims");
  for (int i = 0; i < dims.count; i++)
    dims.at[i] += dims.at[i] < 0 ? dims.count : 0;
  return emit_permute(s->listing, operand_call(s, op, 0), dims.at);
}

static Call *emit_flip(CallListing *listing, Call *x, const int64_t *dims, int count) {
  return emit(listing, x->shape, ".flip", "%v, %L", x, dims, count);
}

static Call *spell_reverse(Speller *s, Op op) {
  Ints dims = attr_ints(op, "dims");
  return emit_flip(s->listing, operand_call(s, op, 0), dims.at, dims.count);
}

static Call *spell_slice(Speller *s, Op op) {
  Call *x = operand_call(s, op, 0);
  Shape shape = spelled_shape(s, op);
  Ints start = attr_ints(op, "start"), step = attr_ints(op, "step");
  for (int dim = 0; dim < shape.rank; dim++) {
    int64_t first = start.at[dim] + (start.at[dim] < 0 ? x->shape.dims[dim] : 0);
    x = emit_slice(s->listing, x, dim, first, shape.dims[dim], step.count ? step.at[dim] : 1);
  }
  return x;
}

static Call *spell_concatenate(Speller *s, Op op) {
  g_autofree Call **inputs = operand_calls(s, op);
  Shape shape = spelled_shape(s, op);
  return emit(s->listing, shape, "torch.cat", "[%V], %d", inputs, operand_count(op),
              attr_dim(op, shape.rank));
}

static Call *spell_pad(Speller *s, Op op) {
  Call *x = operand_call(s, op, 0), *value = operand_call(s, op, 1);
  Shape shape = spelled_shape(s, op);
  Ints low = attr_ints(op, "low"), high = attr_ints(op, "high"), gaps = attr_ints(op, "interior");
  int64_t edges[2 * MAX_RANK]; // from the last dimension on
  bool only_surrounds = value->literal;
  for (int dim = 0, at = 2 * shape.rank; dim < shape.rank; dim++) {
    only_surrounds &= low.at[dim] >= 0 && high.at[dim] >= 0 && !gaps.at[dim];
    edges[--at] = high.at[dim];
    edges[--at] = low.at[dim];
  }
  if (only_surrounds)
    return emit(s->listing, shape, "torch.constant_pad_nd", "%v, %L, %o", x, edges, 2 * shape.rank,
                value);
  return emit(s->listing, shape, "shardc.pad", "%v, %v, %L, %L, %S", x, value, low.at, shape.rank,
              gaps.at, shape.rank, &shape);
}

static bool is_extremum(Op op) {
  return attr_is(op, "kind", "max") || attr_is(op, "kind", "min");
}

// What a reduction of no elements gives.
static const char *identity_literal(Program *program, Op op, DType type) {
  bool is_max = attr_is(op, "kind", "max"), is_product = attr_is(op, "kind", "product");
  if (!is_extremum(op))
    return is_product ? "1" : "0";
  if (dtype_is_float(type))
    return float_literal(program, is_max ? -INFINITY : INFINITY);
  int64_t least = dtype_is_signed(type) ? (int64_t)(UINT64_MAX << (dtype_bits(type) - 1)) : 0;
  return integer_literal(program, type, is_max ? least : ~least);
}

static Call *spell_reduce(Speller *s, Op op) {
  CallListing *listing = s->listing;
  Call *x = operand_call(s, op, 0);
  Shape shape = spelled_shape(s, op);
  Ints dims = attr_ints(op, "dims");
  bool keeps = shape.rank == x->shape.rank;
  if (!shape_elements(&x->shape))
    return emit_full(listing, shape, identity_literal(s->program, op, shape.type));
  if (shape_elements(&x->shape) == shape_elements(&shape))
    return emit_reshape(listing, x, shape);
  if (is_extremum(op)) {
    x = emit(listing, shape, attr_is(op, "kind", "max") ? ".amax" : ".amin", "%v, %L, %b",
             emit_order_flip(listing, x, shape.type), dims.at, dims.count, keeps);
    return emit_order_flip(listing, x, shape.type);
  }
  if (attr_is(op, "kind", "sum"))
    return emit(listing, shape, ".sum", "%v, %L, %b; 'dtype': %t", x, dims.at, dims.count, keeps,
                shape.type);
  DType wide = dtype_computed(shape.type);
  for (unsigned mask = attr_dim_mask(op, x->shape.rank); mask; mask &= mask - 1)
    x = emit(listing, shape_retyped(shape_reduced(x->shape, mask & -mask, true), wide), ".prod",
             "%v, %d, true; 'dtype': %t", x, __builtin_ctz(mask), wide);
  return emit_reshape(listing, emit_convert(listing, x, shape.type), shape);
}

static Call *spell_scan(Speller *s, Op op) {
  CallListing *listing = s->listing;
  Shape shape = spelled_shape(s, op), wide = shape_retyped(shape, dtype_computed(shape.type));
  int64_t dim = attr_dim(op, shape.rank);
  Call *x = operand_call(s, op, 0);
  x = attr_flag(op, "reverse") ? emit_flip(listing, x, &dim, 1) : x;
  if (is_extremum(op)) {
    x = emit(listing, shape, attr_is(op, "kind", "max") ? ".cummax" : ".cummin", "%v, %l",
             emit_order_flip(listing, x, shape.type), dim);
    x = emit_order_flip(listing, emit_item(listing, x, 0, shape), shape.type);
  } else {
    x = emit(listing, wide, attr_is(op, "kind", "sum") ? ".cumsum" : ".cumprod",
             "%v, %l; 'dtype': %t", x, dim, wide.type);
    x = emit_convert(listing, x, shape.type);
  }
  return attr_flag(op, "reverse") ? emit_flip(listing, x, &dim, 1) : x;
}

// The operand in a type that PyTorch can search and sort.
static Call *ordered_operand(Speller *s, Op op) {
  DType type = dtype_of(operand(op, 0));
  Call *x = emit_order_flip(s->listing, operand_call(s, op, 0), type);
  return type == SHARDC_I1 ? emit_convert(s->listing, x, SHARDC_U8) : x;
}

static Call *spell_argmax(Speller *s, Op op) {
  Call *x = ordered_operand(s, op);
  Shape shape = spelled_shape(s, op);
  if (!shape_elements(&x->shape))
    return emit_full(s->listing, shape, "0");
  x = emit(s->listing, shape_retyped(shape, SHARDC_I64),
           attr_flag(op, "smallest") ? ".argmin" : ".argmax", "%v, %d, %b", x,
           attr_dim(op, x->shape.rank), shape.rank == x->shape.rank);
  return emit_convert(s->listing, x, shape.type);
}

static Call *spell_argsort(Speller *s, Op op) {
  Call *x = ordered_operand(s, op);
  Shape shape = spelled_shape(s, op);
  x = emit(s->listing, shape_retyped(x->shape, SHARDC_I64), ".argsort",
           "%v; 'stable': true, 'dim': -1, 'descending': %b", x, attr_flag(op, "descending"));
  x = emit_slice(s->listing, x, shape.rank - 1, 0, shape.dims[shape.rank - 1], 1);
  return emit_convert(s->listing, x, shape.type);
}

const SpellingRow fx_tensor_spellings[] = {
    {OP_CONSTANT, spell_constant},
    {OP_RANK, spell_rank},
    {OP_IOTA, spell_iota},
    {OP_BROADCAST, spell_broadcast},
    {OP_RESHAPE, spell_reshape},
    {OP_TRANSPOSE, spell_transpose},
    {OP_REVERSE, spell_reverse},
    {OP_SLICE, spell_slice},
    {OP_CONCATENATE, spell_concatenate},
    {OP_PAD, spell_pad},
    {OP_REDUCE, spell_reduce},
    {OP_SCAN, spell_scan},
    {OP_ARGMAX, spell_argmax},
    {OP_ARGSORT, spell_argsort},
    {OP_EINSUM, spell_as_matmul},
    {0},
};
