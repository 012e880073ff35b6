// The planner may gather a weight twice, so that the whole of it need not wait for the backward
// pass. XLA would merge the two gathers, or run the second one early. So the second reads the
// weight through a barrier, which also waits for the last matrix product before it.
#include "passes/export_stablehlo/exporter.h"

// The value before the padding and the changes of shape that prepare it for a gather.
static Value unprepared(Value value) {
  for (Op op; op_has(op = defining_op(value), TRAIT_REARRANGES) || op_kind(op) == OP_PAD;)
    value = operand(op, 0);
  return value;
}

static void build_delay(Program *program, Op gather, Value awaited) {
  int count = operand_count(gather);
  g_autofree Value *operands = g_new(Value, count + 1);
  operands[copy_operands(gather, operands)] = awaited;
  Builder b = builder_before(program, gather);
  Op barrier = build_forwarding(&b, OP_BARRIER, operands, count + !!awaited.ptr, NO_ATTRS, 0);
  for (int i = 0; i < count; i++)
    mlirOperationSetOperand(gather, i, result(barrier, i));
}

void separate_repeated_gathers(Program *program, MlirBlock block) {
  g_autoptr(GHashTable) gathered = g_hash_table_new(NULL, NULL);
  Value last_product = NO_VALUE;
  FOR_EACH_OP(op, block) {
    if (op_kind(op) == OP_EINSUM)
      last_product = result(op, 0);
    for (int i = 0; i < region_count(op); i++)
      separate_repeated_gathers(program, op_block(op, i));
    if (op_kind(op) != OP_GROUP_ALL_GATHER)
      continue;
    bool repeats = false;
    for (int i = 0; i < operand_count(op); i++)
      repeats |= g_hash_table_contains(gathered, unprepared(operand(op, i)).ptr);
    for (int i = 0; i < operand_count(op); i++)
      g_hash_table_add(gathered, (void *)unprepared(operand(op, i)).ptr);
    if (repeats)
      build_delay(program, op, last_product);
  }
}
