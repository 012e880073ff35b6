#include "lib/ops/stacked_rows.h"

#include "lib/ir/regions.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/equation.h"
#include "lib/ops/match.h"

enum { MOST_ROW_OPS = 32 }; // bounds the effort

// Whether the value is 0, 1, 2, ... in the trips of the loop.
static bool counts_trips(Op loop, Value value) {
  Op reshape = plain_producer(value, OP_RESHAPE);
  value = reshape.ptr ? operand(reshape, 0) : value;
  if (defining_op(value).ptr || value_owner(value).ptr != loop.ptr)
    return false;
  Op next = plain_producer(operand(region_yield(loop, 1), value_number(value)), OP_ADD);
  return is_constant_of(operand(loop, value_number(value)), 0) && next.ptr &&
         same_value(operand(next, 0), value) && is_constant_of(operand(next, 1), 1);
}

static bool is_invariant(MlirBlock body, Value value, int *budget) {
  if (!mlirBlockEqual(defining_block(value), body))
    return true;
  Op op = defining_op(value);
  bool holds =
      op.ptr && --*budget > 0 && !is_annotated(op) &&
      (op_has(op, TRAIT_ELEMENTWISE) || op_has(op, TRAIT_REARRANGES) ||
       op_kind(op) == OP_CONCATENATE || op_kind(op) == OP_CONSTANT || op_kind(op) == OP_IOTA);
  for (int i = 0; holds && i < operand_count(op); i++)
    holds = is_invariant(body, operand(op, i), budget);
  return holds;
}

static Value copy_from(Builder *b, MlirBlock body, Value value) {
  if (!mlirBlockEqual(defining_block(value), body))
    return value;
  Op op = defining_op(value);
  g_autoptr(GHashTable) copies = g_hash_table_new(NULL, NULL);
  for (int i = 0; i < operand_count(op); i++)
    map_value(copies, operand(op, i), copy_from(b, body, operand(op, i)));
  return result(build_clone(b, op, copies), value_number(value));
}

Value invariant_row(Builder *b, Op gather) {
  Value stack = operand(gather, 0);
  Op loop = plain_producer(stack, OP_WHILE);
  if (!loop.ptr || dtype_is_float(dtype_of(stack)) || !attr_is(gather, "out_of_range", "clamp"))
    return NO_VALUE;
  MlirBlock body = op_block(loop, 1);
  Op write = plain_producer(operand(region_yield(loop, 1), value_number(stack)), OP_SCATTER);
  Equation equation = equation_of(gather);
  if (!write.ptr || !attr_is(write, "kind", "set") ||
      attr(write, "equation").ptr != attr(gather, "equation").ptr || equation.count != 2 ||
      term_has(equation.output, equation.inputs[0][0]) ||
      !same_value(operand(write, 0), block_argument(body, value_number(stack))) ||
      !same_type(operand(write, 1), result(gather, 0)) || !counts_trips(loop, operand(write, 2)) ||
      trip_count(NULL, loop) != shape_of(b->program, stack).dims[0] ||
      !is_invariant(body, operand(write, 1), &(int){MOST_ROW_OPS}))
    return NO_VALUE;
  return copy_from(b, body, operand(write, 1));
}
