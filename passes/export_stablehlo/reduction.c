// Reduce, argmax and scan.
#include "lib/ops/gradient.h"
#include "lib/ops/localization.h"
#include "passes/export_stablehlo/exporter.h"

Value build_reduction(Builder *b, const char *name, const char *kind, Value x, Shape shape,
                      const Attr *attrs, int attr_count) {
  MlirType type = shape_type(b->program, &shape);
  Op hlo = build_named(b, name, VALUES(x, build_identity(b, combiner_parse(kind), shape.type)),
                       &type, 1, attrs, attr_count, 1);
  add_combiner_region(b, hlo, kind, shape.type);
  return result(hlo, 0);
}

// The same of the op's operand. XLA accumulates in that type, so 16-bit floats are widened first.
static Value build_accumulation(Builder *b, const char *name, Op op, Shape shape, const Attr *attrs,
                                int attr_count) {
  const char *kind = attr_string(op, "kind");
  DType type = combiners[combiner_parse(kind)].selects ? shape.type : dtype_computed(shape.type);
  Value wide = build_reduction(b, name, kind, build_cast(b, operand(op, 0), type),
                               shape_retyped(shape, type), attrs, attr_count);
  return build_cast(b, wide, shape.type);
}

static bool spell_reduce(Builder *b, Op op, Value *results) {
  Shape input = operand_shape(b, op, 0);
  unsigned mask = attr_dim_mask(op, input.rank);
  Value reduced = build_integer_dot(b, op);
  if (!reduced.ptr)
    reduced = build_accumulation(b, "stablehlo.reduce", op, shape_reduced(input, mask, false),
                                 ATTRS({"dimensions", dims_attr(b, mask).value}));
  results[0] = build_reshape(b, reduced, result_shape(b, op, 0));
  return true;
}

// A window as long as the dimension ends at each element. XLA computes this form in linear time.
static bool spell_scan(Builder *b, Op op, Value *results) {
  Shape shape = result_shape(b, op, 0);
  int dim = attr_dim(op, shape.rank);
  Ints window = {0};
  int64_t padding[MAX_RANK][2] = {0};
  for (int d = 0; d < shape.rank; d++)
    append_int(&window, d == dim ? shape.dims[d] : 1);
  padding[dim][attr_flag(op, "reverse")] = shape.dims[dim] - 1;
  results[0] = build_accumulation(b, "stablehlo.reduce_window", op, shape,
                                  ATTRS(list_attr(b, "window_dimensions", &window),
                                        table_attr(b, "padding", *padding, shape.rank, 2)));
  return true;
}

// Whether x lies strictly before y, where NaN lies before every number.
static Value is_better(Builder *b, Value x, Value y, bool smallest) {
  Value better = build_compare(b, smallest ? "lt" : "gt", x, y);
  if (!dtype_is_float(dtype_of(x)))
    return better;
  Value only_nan =
      build_binary(b, OP_AND, build_compare(b, "ne", x, x), build_compare(b, "eq", y, y));
  return build_binary(b, OP_OR, better, only_nan);
}

// Keeps the better of two (element, index) pairs, or of equal ones the earlier.
static void add_argmax_region(const Builder *outer, Op reduce, DType type, DType index,
                              bool smallest) {
  Builder inner = enter_scalar_region(outer, reduce, COUNTED(DType, type, index, type, index));
  Builder *b = &inner;
  Value x = block_argument(b->block, 0), i = block_argument(b->block, 1);
  Value y = block_argument(b->block, 2), j = block_argument(b->block, 3);
  Value is_no_worse = build_unary(b, OP_NOT, is_better(b, y, x, smallest));
  Value wins = build_binary(b, OP_OR, is_better(b, x, y, smallest),
                            build_binary(b, OP_AND, is_no_worse, build_compare(b, "lt", i, j)));
  Value best = build_where(b, wins, x, y);
  build_return(b, VALUES(best, build_where(b, wins, i, j)));
}

static bool spell_argmax(Builder *b, Op op, Value *results) {
  Shape input = operand_shape(b, op, 0), shape = result_shape(b, op, 0);
  int dim = attr_dim(op, input.rank);
  bool smallest = attr_flag(op, "smallest");
  DType index = input.dims[dim] <= INT32_MAX ? SHARDC_I32 : SHARDC_I64;
  Shape best = shape_reduced(input, 1U << dim, false), place = shape_retyped(best, index);
  Value operands[4] = {operand(op, 0), build_iota(b, shape_retyped(input, index), dim)};
  operands[2] = build_identity(b, smallest ? COMBINE_MIN : COMBINE_MAX, input.type);
  operands[3] = build_identity(b, COMBINE_MIN, index);
  Op reduce =
      build_named(b, "stablehlo.reduce", operands, 4,
                  COUNTED(MlirType, shape_type(b->program, &best), shape_type(b->program, &place)),
                  ATTRS({"dimensions", dims_attr(b, 1U << dim).value}), 1);
  add_argmax_region(b, reduce, input.type, index, smallest);
  results[0] = build_reshape(b, build_cast(b, result(reduce, 1), shape.type), shape);
  return true;
}

const Spelling reduction_spellings[] = {
    {OP_REDUCE, spell_reduce},
    {OP_SCAN, spell_scan},
    {OP_ARGMAX, spell_argmax},
    {0},
};
