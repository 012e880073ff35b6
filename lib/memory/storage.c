#include "lib/memory/storage.h"

#include "lib/ir/regions.h"
#include "lib/kernel/body.h"

// Whether an op's result is always its operand, as a loop's is if the body yields it unchanged.
static bool passes_on(Op op, int index) {
  for (int region = 0; region < region_count(op); region++)
    if (region_info(op, region).yields_results &&
        !same_value(operand(region_yield(op, region), index),
                    block_argument(op_block(op, region), index)))
      return false;
  return true;
}

Value storage_of(Value value) {
  for (;;) {
    Op op = value_owner(value);
    if (op_info(op)->lowering != LOWER_VIEW &&
        !(region_count(op) && is_loop(op) && passes_on(op, value_number(value))))
      return value;
    value = operand(op, value_number(value));
  }
}

int updated_operand(Op op, int result_index) {
  bool updates = is_loop(op) || (op_kind(op) == OP_KERNEL && kernel_role(op) == ROLE_UPDATE);
  return updates ? result_index : -1;
}

static bool is_listed(MlirAttribute list, int index) {
  for (intptr_t i = 0; list.ptr && i < mlirDenseArrayGetNumElements(list); i++)
    if (mlirDenseI64ArrayGetElement(list, i) == index)
      return true;
  return false;
}

static bool has_same_bytes(Program *program, Value a, Value b) {
  return value_extent(program, a) == value_extent(program, b) &&
         dtype_bytes(dtype_of(a)) == dtype_bytes(dtype_of(b));
}

// The first operand from `start` on that the op would let the result overwrite, or -1.
static int next_allowed(Op op, int result_index, int start) {
  const OpInfo *info = op_info(op);
  if (info->kind == OP_ALL_REDUCE || updated_operand(op, result_index) >= 0)
    return start <= result_index ? result_index : -1;
  if (info->kind == OP_KERNEL) {
    MlirAttribute aligned = attr(op, "aligned");
    while (start < operand_count(op) && !is_listed(aligned, start))
      start++;
  } else {
    start = attr_is(op, "addend", "bias") ? -1 : g_bit_nth_lsf(info->overwrites, start - 1);
  }
  return start < operand_count(op) ? start : -1;
}

int next_overwritable(Program *program, Op op, int result_index, int start) {
  int i = next_allowed(op, result_index, start);
  while (i >= 0 && !has_same_bytes(program, operand(op, i), result(op, result_index)))
    i = next_allowed(op, result_index, i + 1);
  return i;
}

Op awaited_by(Op op) {
  Op user = result_count(op) ? only_user(result(op, 0)) : NO_OP;
  return op_kind(user) == OP_WAIT ? user : NO_OP;
}

bool check_runnable(MlirBlock block) {
  FOR_EACH_OP(op, block) {
    const OpInfo *info = op_info(op);
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++)
      if (!check_runnable(op_block(op, region)))
        return false;
    if (info->lowering != LOWER_RUNTIME && info->lowering != LOWER_VIEW && !is_control_flow(op) &&
        info->kind != OP_CONSTANT && info->kind != OP_YIELD && info->kind != OP_RETURN)
      return op_error(op, "cannot be run: an earlier pass should have replaced it");
  }
  return true;
}
