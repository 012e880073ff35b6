// Sorts. The importer turns a sort into an argsort and gathers by its result. Here those gathers
// become operands of the sort again, and XLA drops the indices if nothing else needs them.
#include "lib/ops/gradient.h"
#include "passes/export_stablehlo/exporter.h"

// One zero and one NaN, so that IEEE 754's total order is ours. This is JAX's own spelling, which
// XLA knows and gives to a radix sort on GPUs.
static Value canonical(Builder *b, Value x) {
  if (!dtype_is_float(dtype_of(x)))
    return x;
  Value one_zero = dropped_where(b, compared(b, x, "eq", 0), x);
  return build_where(b, build_compare(b, "ne", x, x), scalar_like(b, x, NAN), one_zero);
}

static void add_comparator(const Builder *b, Op sort, bool descending) {
  int count = 2 * operand_count(sort);
  g_autofree DType *types = g_new(DType, count);
  for (int i = 0; i < count; i++)
    types[i] = dtype_of(operand(sort, i / 2));
  Builder inner = enter_scalar_region(b, sort, types, count);
  Value x = canonical(&inner, block_argument(inner.block, 0));
  Value y = canonical(&inner, block_argument(inner.block, 1));
  Attr direction = {"comparison_direction",
                    hlo_attr(&inner, "comparison_direction %s", descending ? "GT" : "LT")};
  Attr order = {"compare_type", dtype_is_float(dtype_of(x))
                                    ? hlo_attr(&inner, "comparison_type TOTALORDER")
                                    : NO_ATTR};
  build_return(&inner, VALUES(build_hlo(&inner, "stablehlo.compare", VALUES(x, y),
                                        (Shape){SHARDC_I1}, ATTRS(direction, order))));
}

// Whether `gather` puts all of a tensor in the order of `argsort`, which can already read it.
static bool takes_in_order(Program *program, Op gather, Op argsort) {
  if (op_kind(gather) != OP_GATHER || operand_count(gather) != 2 ||
      !same_value(operand(gather, 1), result(argsort, 0)))
    return false;
  Equation equation = equation_of(gather);
  Shape keys = shape_of(program, operand(argsort, 0)), data = shape_of(program, operand(gather, 0));
  Op source = defining_op(operand(gather, 0));
  return same_dims(&keys, &data) && same_type(operand(gather, 0), result(gather, 0)) &&
         g_str_equal(equation.inputs[1], equation.output) &&
         strncmp(equation.inputs[0], equation.output, keys.rank - 1) == 0 &&
         same_block(gather, argsort) && source.ptr != argsort.ptr &&
         (!same_block(source, argsort) || mlirOperationIsBeforeInBlock(source, argsort));
}

static Value build_top_indices(Builder *b, Value x, Shape shape) {
  x = dtype_of(x) == SHARDC_I1 ? build_cast(b, x, SHARDC_I8) : canonical(b, x);
  Shape values = shape_retyped(shape, dtype_of(x));
  Op top = build_named(
      b, "chlo.top_k", VALUES(x),
      COUNTED(MlirType, shape_type(b->program, &values), shape_type(b->program, &shape)),
      ATTRS(number_attr(b, "k", shape.dims[shape.rank - 1])), 0);
  return result(top, 1);
}

static Value build_sorted_indices(Builder *b, Op argsort) {
  Value keys = operand(argsort, 0);
  Shape whole = shape_retyped(shape_of(b->program, keys), SHARDC_I32);
  int last = whole.rank - 1;
  g_autoptr(GArray) gathers = NEW_ARRAY(Op);
  g_autoptr(GArray) operands = NEW_ARRAY(Value);
  g_array_append_vals(operands, VALUES(keys, build_iota(b, whole, last)));
  FOR_EACH_USE(use, result(argsort, 0)) {
    if (takes_in_order(b->program, use_owner(use), argsort))
      g_array_append_vals(gathers, COUNTED(Op, use_owner(use)));
  }
  FOR_EACH_ITEM(Op, gather, gathers) {
    if (!same_value(operand(*gather, 0), keys))
      g_array_append_vals(operands, VALUES(operand(*gather, 0)));
  }
  g_autofree MlirType *types = g_new(MlirType, operands->len);
  for (guint i = 0; i < operands->len; i++)
    types[i] = type_of(g_array_index(operands, Value, i));
  Op sort =
      build_named(b, "stablehlo.sort", (const Value *)operands->data, (int)operands->len, types,
                  (int)operands->len,
                  ATTRS(number_attr(b, "dimension", last), bool_attr(b, "is_stable", true)), 1);
  add_comparator(b, sort, attr_flag(argsort, "descending"));
  int next = 2;
  FOR_EACH_ITEM(Op, gather, gathers) {
    replace_op(*gather,
               (Value[]){result(sort, same_value(operand(*gather, 0), keys) ? 0 : next++)});
  }
  return build_slice(b, result(sort, 1), last, 0, result_shape(b, argsort, 0).dims[last]);
}

void export_argsort(Program *program, Op argsort) {
  Builder b = builder_before(program, argsort);
  Shape keys = operand_shape(&b, argsort, 0), shape = result_shape(&b, argsort, 0);
  Value indices;
  if (shape_elements(&shape) == 0)
    indices = build_full(&b, shape, 0);
  else if (attr_flag(argsort, "descending") && !same_dims(&keys, &shape))
    indices = build_top_indices(&b, operand(argsort, 0), shape);
  else
    indices = build_sorted_indices(&b, argsort);
  replace_op(argsort, &indices);
}
