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

// Whether `gather` puts a tensor of the keys' shape in the order of `argsort`.
static bool takes_in_order(Program *program, Op gather, Op argsort) {
  if (op_kind(gather) != OP_GATHER || operand_count(gather) != 2 ||
      !same_value(operand(gather, 1), result(argsort, 0)))
    return false;
  Equation equation = equation_of(gather);
  Shape keys = shape_of(program, operand(argsort, 0)), data = shape_of(program, operand(gather, 0));
  return same_dims(&keys, &data) && g_str_equal(equation.inputs[1], equation.output) &&
         strncmp(equation.inputs[0], equation.output, keys.rank - 1) == 0;
}

static bool is_known_before(Value value, Op op) {
  Op source = defining_op(value);
  return same_block(source, op)
             ? mlirOperationIsBeforeInBlock(source, op)
             : !source.ptr && mlirBlockEqual(defining_block(value), parent_block(op));
}

// Its results are the largest keys and their indices. A key of -0 comes out as 0.
static Op build_top_k(Builder *b, Value keys, Shape indices) {
  Shape values = shape_retyped(indices, dtype_of(keys));
  return build_named(
      b, "chlo.top_k", VALUES(canonical(b, keys)),
      COUNTED(MlirType, shape_type(b->program, &values), shape_type(b->program, &indices)),
      ATTRS(number_attr(b, "k", indices.dims[indices.rank - 1])), 0);
}

static Op build_sort(Builder *b, const GArray *tensors, bool descending) {
  const Value *operands = (const Value *)tensors->data;
  int count = (int)tensors->len;
  g_autofree MlirType *types = g_new(MlirType, count);
  for (int i = 0; i < count; i++)
    types[i] = type_of(operands[i]);
  Op sort = build_named(
      b, "stablehlo.sort", operands, count, types, count,
      ATTRS(number_attr(b, "dimension", rank_of(operands[0]) - 1), bool_attr(b, "is_stable", true)),
      1);
  add_comparator(b, sort, descending);
  return sort;
}

// An op that a result of the sort replaces.
typedef struct {
  Op op;
  int result;
} SortedOp;

void export_argsort(Program *program, Op argsort) {
  Builder b = builder_before(program, argsort);
  Value keys = operand(argsort, 0);
  Shape whole = operand_shape(&b, argsort, 0), shape = result_shape(&b, argsort, 0);
  if (shape_elements(&shape) == 0)
    return; // it becomes an empty constant
  int last = shape.rank - 1;
  bool descending = attr_flag(argsort, "descending");
  bool is_top_k = descending && shape.dims[last] < whole.dims[last] && whole.type != SHARDC_I1;

  g_autoptr(GArray) tensors = NEW_ARRAY(Value);
  g_autoptr(GArray) replaced = NEW_ARRAY(SortedOp);
  g_array_append_vals(tensors,
                      VALUES(keys, build_iota(&b, shape_retyped(whole, SHARDC_I32), last)));
  FOR_EACH_USE(use, result(argsort, 0)) {
    Op gather = use_owner(use);
    if (use_index(use) != 1 || !takes_in_order(program, gather, argsort))
      continue;
    if (same_value(operand(gather, 0), keys)) {
      g_array_append_vals(replaced, &(SortedOp){gather, 0}, 1);
    } else if (!is_top_k && is_known_before(operand(gather, 0), argsort)) {
      g_array_append_vals(replaced, &(SortedOp){gather, (int)tensors->len}, 1);
      g_array_append_vals(tensors, VALUES(operand(gather, 0)));
    }
  }
  g_array_append_vals(replaced, &(SortedOp){argsort, 1}, 1);
  Op sort = is_top_k ? build_top_k(&b, keys, shape) : build_sort(&b, tensors, descending);
  FOR_EACH_ITEM(SortedOp, sorted, replaced) {
    Value kept = build_slice(&b, result(sort, sorted->result), last, 0, shape.dims[last]);
    replace_op(sorted->op, &kept);
  }
}
