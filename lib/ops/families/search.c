// Binary search in sorted rows.
#include "lib/ops/families/families.h"

static bool describe_searchsorted(RuleBuilder *r, Op op) {
  Shape sorted = r->shapes[0], values = r->shapes[1], rows = values;
  if (sorted.rank < 1 || sorted.rank > values.rank + 1)
    return op_error(op, "needs sorted rows, with at most one dimension more than the values");
  rows.rank = sorted.rank - 1;
  if (!expect_shape(r, 0, shape_appended(rows, sorted.dims[rows.rank])) || !expect_index(r, 2) ||
      !expect_shape(r, 2, shape_retyped(values, r->out->type)))
    return false;
  Factors factors = rule_factors(r, &values, 0);
  rule_map_leading(r, 1, factors);
  rule_map_leading(r, 2, factors);
  factors.rank = rows.rank;
  rule_map_leading(r, 0, factors);
  return true;
}

// Finds the count bit by bit, from the highest. To place 25 in [10, 20, 30, 40, 50] it tries the
// counts 4, 2 and 3, and keeps a count if the last element that it covers, 40, 20 or 30, is
// smaller.
static bool expand_searchsorted(Builder *b, Op op, Value *results) {
  Value sorted = operand(op, 0), values = operand(op, 1);
  Shape shape = result_shape(b, op, 0);
  int row_dim = rank_of(sorted) - 1;
  Size length = operand_shape(b, op, 0).dims[row_dim];
  Equation equation = {2};
  for (int dim = 0; dim < shape.rank; dim++)
    equation.inputs[1][dim] = equation.output[dim] = (char)('a' + dim);
  memcpy(equation.inputs[0], equation.output, row_dim);
  term_append(equation.inputs[0], 'z');

  Value count = build_full(b, shape, 0);
  for (int bit = MAX_ELEMENTS_LOG2; bit >= 0; bit--) {
    if (!(size_max(b->program, length) >> bit))
      continue;
    Value last = with_integer(b, OP_ADD, count, (INT64_C(1) << bit) - 1);
    Value element = build_gather(b, equation_text(b->program, &equation), sorted, &last, 1, "zero");
    Value precedes = build_compare(b, attr_flag(op, "right") ? "le" : "lt", element, values);
    if (dtype_is_float(dtype_of(values))) {
      Value is_number =
          attr_flag(op, "right") ? NO_VALUE : build_compare(b, "eq", element, element);
      Value is_nan = build_compare(b, "ne", values, values);
      precedes = build_binary(b, OP_OR, precedes, both_masks(b, is_nan, is_number));
    }
    Value exists = build_compare(b, "lt", last, build_size(b, shape.type, length));
    count =
        build_where(b, both_masks(b, exists, precedes), with_integer(b, OP_ADD, last, 1), count);
  }
  results[0] = count;
  return true;
}

const OpInfo search_ops[] = {
    {OP_SEARCHSORTED, 0, LOWER_NEVER, describe_searchsorted, .expand = expand_searchsorted},
    {0},
};
