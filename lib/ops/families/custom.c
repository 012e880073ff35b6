// spmd.custom: an op of which only its rule is known.
#include "lib/ops/families/families.h"
#include "lib/sharding/written_rule.h"

static int count_set(MlirAttribute flags) {
  int count = 0;
  for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(flags); i++)
    count += mlirDenseBoolArrayGetElement(flags, i);
  return count;
}

static bool verify_vjp(Op op) {
  MlirAttribute cotangents = attr(op, "cotangents"), wanted = attr(op, "wanted");
  if (!cotangents.ptr && !wanted.ptr)
    return true;
  return (cotangents.ptr && wanted.ptr && count_set(wanted) == result_count(op) &&
          mlirDenseArrayGetNumElements(wanted) + count_set(cotangents) == operand_count(op)) ||
         op_error(op, "has `cotangents` and `wanted` that do not fit its operands and results");
}

static bool describe_custom(RuleBuilder *r, Op op) {
  const char *target = attr_string(op, "target"), *rule = attr_string(op, "rule");
  if (!*target || result_count(op) == 0)
    return op_error(op, "needs a target and a result");
  if (!verify_vjp(op) || (rule && !describe_written_rule(r, target, rule)))
    return false;
  // The parts of an f16 sum are held in f32, which the op does not take.
  for (int i = 0; i < tensor_count(op); i++)
    if (dtype_has_short_range(r->shapes[i].type))
      r->rule.jointly = r->rule.separately = 0;
  return true;
}

static Attr flags_attr(Builder *b, const char *name, const bool *flags, int count) {
  g_autofree int *values = g_new(int, count);
  for (int i = 0; i < count; i++)
    values[i] = flags[i];
  return (Attr){name, mlirDenseBoolArrayGet(b->program->context, count, values)};
}

static void gradient_of_custom(Pullback *p) {
  Builder *b = p->b;
  Op op = p->op;
  const char *target = attr_string(op, "target"), *rule = attr_string(op, "rule");
  if (!attr_flag(op, "differentiable")) {
    p->failed = true;
    error_at(op_location(op),
             "%s lies between a gradient's inputs and its loss, and has no gradient", target);
    return;
  }
  g_autofree Value *operands = g_new(Value, tensor_count(op));
  g_autofree MlirType *types = g_new(MlirType, operand_count(op));
  g_autofree bool *cotangents = g_new(bool, result_count(op));
  int count = copy_operands(op, operands), gradients = 0;
  for (int i = 0; i < result_count(op); i++)
    if ((cotangents[i] = p->dy[i].ptr != NULL))
      operands[count++] = p->dy[i];
  for (int i = 0; i < operand_count(op); i++)
    if (p->wanted[i])
      types[gradients++] = type_of(operand(op, i));

  g_autofree char *name = g_strconcat(target, ".vjp", NULL);
  g_autofree char *derived =
      rule ? gradient_rule(b->program, op, rule, cotangents, p->wanted) : NULL;
  Op vjp = build_named(b, op_name(op), operands, count, types, gradients,
                       ATTRS(text_attr(b, "target", name), text_attr(b, "rule", derived),
                             same_attr(op, "options"), same_attr(op, "pytorch"),
                             same_attr(op, "needs_framework"),
                             flags_attr(b, "cotangents", cotangents, result_count(op)),
                             flags_attr(b, "wanted", p->wanted, operand_count(op))),
                       0);
  for (int i = 0, next = 0; i < operand_count(op); i++)
    if (p->wanted[i])
      p->dx[i] = result(vjp, next++);
}

const OpInfo custom_ops[] = {
    {OP_CUSTOM, 0, LOWER_RUNTIME, .describe = describe_custom, .gradient = gradient_of_custom},
    {0},
};
