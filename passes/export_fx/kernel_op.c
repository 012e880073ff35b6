#include "passes/export_fx/kernel_op.h"

static const char NAME[] = "shardc.pytorch_kernel";
enum { MOST_RESULTS = 3 };

Op build_kernel_op(Builder *b, const char *target, const char *keywords, const Value *operands,
                   int operand_count, const Shape *shapes, int shape_count) {
  MlirType types[MOST_RESULTS];
  for (int i = 0; i < shape_count; i++)
    types[i] = shape_type(b->program, &shapes[i]);
  while (!operands[operand_count - 1].ptr)
    operand_count--;
  g_autofree char *json = g_strdelimit(g_strdup(keywords), "'", '"');
  return build_named(b, NAME, operands, operand_count, types, shape_count,
                     ATTRS(text_attr(b, "target", target), text_attr(b, "keywords", json)), 0);
}

bool is_kernel_op(Op op) {
  return op.ptr && g_str_equal(op_name(op), NAME);
}

Op find_kernel_op(const Builder *b, Value value, const char *target) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    if (use_index(use) == 0 && is_kernel_op(user) && attr_is(user, "target", target) &&
        same_block(user, b->before) && mlirOperationIsBeforeInBlock(user, b->before))
      return user;
  }
  return NO_OP;
}
