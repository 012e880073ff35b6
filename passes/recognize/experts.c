// Finds the product of each row with a matrix that is looked up for it, as in w[experts] @ x.
#include "lib/ops/grouped.h"
#include "lib/ops/lookup.h"
#include "lib/ops/positions.h"
#include "lib/transforms/indices.h"
#include "passes/recognize/rules.h"

// The indices under which a grouped matmul does what the gather's `out_of_range` asks for.
static Value build_checked_groups(Builder *b, Op gather, Size count) {
  Value indices = operand(gather, 1);
  if (range_within(range_of(b->program, indices), 0, (double)count - 1) ||
      attr_is(gather, "out_of_range", "zero"))
    return indices;
  return checks_indices(gather) ? build_take(b, build_count_up(b, count), 0, indices)
                                : clamp_indices(b, indices, count);
}

// Whether `term` is `wanted` once its dimensions of size 1 are dropped.
static bool is_matrix_of(Program *program, Value value, const char *term, const char *wanted) {
  Shape shape = shape_of(program, value);
  for (int dim = 0; term[dim]; dim++)
    if (term[dim] == *wanted)
      wanted++;
    else if (shape.dims[dim] != 1)
      return false;
  return !*wanted;
}

Value picked_matrix_rule(Builder *b, View root) {
  Op op = view_op(root);
  Equation product = equation_of(op);
  for (int side = 0; side < 2 && product.count == 2; side++) {
    Op gather = plain_producer(operand(op, side), OP_GATHER);
    if (!gather.ptr || operand_count(gather) != 2 || attr_is(gather, "out_of_range", "fill") ||
        !is_index_type(dtype_of(operand(gather, 1))))
      continue;
    Equation lookup = equation_of(gather);
    Shape weights = operand_shape(b, gather, 0);
    if (weights.rank != 3 || size_symbols(weights.dims[0]) || strlen(lookup.inputs[1]) != 1 ||
        lookup.output[0] != lookup.inputs[1][0] ||
        !g_str_equal(lookup.output + 1, lookup.inputs[0] + 1))
      continue;
    const char *term = product.inputs[side];
    bool is_transposed = term_has(product.output, term[1]);
    const char rows[] = {term[0], term[1 + is_transposed], 0},
               out[] = {term[0], term[2 - is_transposed], 0};
    Value x = operand(op, 1 - side);
    if (!is_matrix_of(b->program, x, product.inputs[1 - side], rows) ||
        !is_matrix_of(b->program, root.value, product.output, out) ||
        term_has(product.output, rows[1]) || term_has(product.inputs[1 - side], out[1]))
      continue;
    Size count = operand_shape(b, gather, 1).dims[0];
    x = build_reshape(b, x, (Shape){weights.type, 2, {count, weights.dims[1 + is_transposed]}});
    RowGroups groups = {build_checked_groups(b, gather, weights.dims[0])};
    Value y =
        build_grouped_matmul(b, x, operand(gather, 0), is_transposed, groups, dtype_of(root.value));
    return build_reshape(b, y, shape_of(b->program, root.value));
  }
  return NO_VALUE;
}
