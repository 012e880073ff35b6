// Constants, and ops that move elements by a fixed pattern.
#include "passes/export_stablehlo/exporter.h"

static bool spell_as(Builder *b, const char *name, Op op, Value *results, const Attr *attrs,
                     int attr_count) {
  g_autofree Value *operands = g_new(Value, operand_count(op));
  int count = copy_operands(op, operands);
  results[0] = build_hlo(b, name, operands, count, result_shape(b, op, 0), attrs, attr_count);
  return true;
}

// An optional list with one entry per dimension.
static Ints per_dim(Op op, const char *name, int64_t otherwise) {
  Ints list = attr_ints(op, name);
  while (list.count < rank_of(result(op, 0)))
    append_int(&list, otherwise);
  return list;
}

static Attr dims_from_front(Builder *b, const char *name, Op op) {
  Ints dims = attr_ints(op, "dims");
  for (int i = 0; i < dims.count; i++)
    dims.at[i] += dims.at[i] < 0 ? rank_of(result(op, 0)) : 0;
  return list_attr(b, name, &dims);
}

static Attr dim_from_front(Builder *b, const char *name, Op op) {
  return number_attr(b, name, attr_dim(op, rank_of(result(op, 0))));
}

// MLIR's versions disagree on how the text of a large constant packs i1, so it travels as bytes.
static bool spell_constant(Builder *b, Op op, Value *results) {
  MlirAttribute value = attr(op, "value");
  Shape shape = result_shape(b, op, 0);
  if (shape.type != SHARDC_I1 || mlirDenseElementsAttrIsSplat(value))
    return spell_as(b, "stablehlo.constant", op, results, ATTRS({"value", value}));
  Size count = shape_elements(&shape);
  g_autofree int8_t *bytes = g_new(int8_t, count);
  for (Size i = 0; i < count; i++)
    bytes[i] = (int8_t)mlirDenseElementsAttrGetBoolValue(value, i);
  shape.type = SHARDC_I8;
  value = mlirDenseElementsAttrInt8Get(shape_type(b->program, &shape), count, bytes);
  Value numbers = build(b, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", value}));
  results[0] = build_cast(b, numbers, SHARDC_I1);
  return true;
}

static bool spell_iota(Builder *b, Op op, Value *results) {
  return spell_as(b, "stablehlo.iota", op, results, ATTRS(dim_from_front(b, "iota_dimension", op)));
}

static bool spell_broadcast(Builder *b, Op op, Value *results) {
  int rank = rank_of(result(op, 0));
  Ints dims = {0};
  for (int dim = rank - rank_of(operand(op, 0)); dim < rank; dim++)
    append_int(&dims, dim);
  return spell_as(b, "stablehlo.broadcast_in_dim", op, results,
                  ATTRS(list_attr(b, "broadcast_dimensions", &dims)));
}

static bool spell_reshape(Builder *b, Op op, Value *results) {
  return spell_as(b, "stablehlo.reshape", op, results, NO_ATTRS);
}

static bool spell_transpose(Builder *b, Op op, Value *results) {
  return spell_as(b, "stablehlo.transpose", op, results,
                  ATTRS(dims_from_front(b, "permutation", op)));
}

static bool spell_reverse(Builder *b, Op op, Value *results) {
  return spell_as(b, "stablehlo.reverse", op, results, ATTRS(dims_from_front(b, "dimensions", op)));
}

static bool spell_concatenate(Builder *b, Op op, Value *results) {
  return spell_as(b, "stablehlo.concatenate", op, results,
                  ATTRS(dim_from_front(b, "dimension", op)));
}

static bool spell_slice(Builder *b, Op op, Value *results) {
  Shape from = operand_shape(b, op, 0), to = result_shape(b, op, 0);
  Ints start = attr_ints(op, "start"), step = per_dim(op, "step", 1), limit = {0};
  for (int dim = 0; dim < to.rank; dim++) {
    start.at[dim] += start.at[dim] < 0 ? from.dims[dim] : 0;
    append_int(&limit, start.at[dim] + (to.dims[dim] - 1) * step.at[dim] + 1);
  }
  return spell_as(b, "stablehlo.slice", op, results,
                  ATTRS(list_attr(b, "start_indices", &start),
                        list_attr(b, "limit_indices", &limit), list_attr(b, "strides", &step)));
}

static bool spell_pad(Builder *b, Op op, Value *results) {
  Ints interior = per_dim(op, "interior", 0);
  return spell_as(b, "stablehlo.pad", op, results,
                  ATTRS({"edge_padding_low", attr(op, "low")},
                        {"edge_padding_high", attr(op, "high")},
                        list_attr(b, "interior_padding", &interior)));
}

const Spelling tensor_spellings[] = {
    {OP_CONSTANT, spell_constant},
    {OP_IOTA, spell_iota},
    {OP_BROADCAST, spell_broadcast},
    {OP_RESHAPE, spell_reshape},
    {OP_TRANSPOSE, spell_transpose},
    {OP_REVERSE, spell_reverse},
    {OP_CONCATENATE, spell_concatenate},
    {OP_SLICE, spell_slice},
    {OP_PAD, spell_pad},
    {OP_EINSUM, spell_einsum},
    {0},
};
