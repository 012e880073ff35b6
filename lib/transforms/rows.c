#include "lib/transforms/rows.h"

#include "lib/sharding/rule.h"

// Whether the op keeps row numbers out of its result, given that its rule carries the rows through.
static bool ignores_row_numbers(Op op) {
  switch (op_kind(op)) {
  case OP_PAD:
    return attr_ints(op, "low").at[0] == 0 && attr_ints(op, "high").at[0] == 0;
  case OP_CONCATENATE:
    return attr_dim(op, rank_of(result(op, 0))) != 0;
  case OP_BROADCAST:
  case OP_CAST:
  case OP_EINSUM:
  case OP_EMBEDDING:
  case OP_EMBEDDING_BACKWARD:
  case OP_GATHER:
  case OP_GROUPED_MATMUL:
  case OP_GROUPED_OUTER:
  case OP_LAYER_NORM:
  case OP_REDUCE:
  case OP_RESHAPE:
  case OP_SCATTER:
  case OP_SLICE:
  case OP_SOFTMAX:
  case OP_STOP_GRADIENT:
  case OP_TRANSPOSE:
    return true;
  default:
    return op_has(op, TRAIT_ELEMENTWISE);
  }
}

RowTreatment row_treatment(Program *program, Op op, int index, unsigned *sharing) {
  if (result_count(op) != 1 || operand_count(op) > 31 || rank_of(operand(op, index)) == 0)
    return ROWS_MIXED;
  *sharing = 1;
  if (op_has(op, TRAIT_REQUEST))
    return ROWS_MAPPED;
  if (!ignores_row_numbers(op))
    return ROWS_MIXED;
  const Rule *rule = op_rule(program, op);
  const Slot *own = tensor_slots(rule, index).begin;
  Size rows = shape_of(program, operand(op, index)).dims[0];
  // A lookup, or a slice of one row, also lacks the rows in its result, but picks by position.
  if (own->factor == WHOLE || own->size != rows ||
      rule->factors[own->factor].flags & (FACTOR_STATISTIC | FACTOR_CONTIGUOUS | FACTOR_WINDOWED))
    return ROWS_MIXED;
  unsigned tensors = 0;
  for (const Slot *slot = rule->slots; slot < rule->slots + rule->slot_count; slot++) {
    if (slot->factor != own->factor)
      continue;
    if (slot->dim != 0 || shape_of(program, tensor_of(op, slot->tensor)).dims[0] != rows)
      return ROWS_MIXED;
    tensors |= 1U << slot->tensor;
  }
  *sharing = tensors & ~(1U << rule->operands);
  if (tensors != *sharing)
    return ROWS_MAPPED;
  return attr_is(op, "kind", "set") ? ROWS_MIXED : ROWS_COMBINED;
}

bool has_equal_rows(Program *program, Value value) {
  Op op = defining_op(value);
  if (op_kind(op) != OP_BROADCAST)
    return false;
  Shape source = shape_of(program, operand(op, 0));
  return source.rank < rank_of(value) || source.dims[0] == 1;
}
