// Calls, loops, branches, barriers and tokens.
#include "passes/import/importer.h"

bool check_results_like_operands(Op op) {
  bool alike = operand_count(op) == result_count(op);
  for (int i = 0; alike && i < operand_count(op); i++)
    alike = same_type(operand(op, i), result(op, i));
  return alike || op_error(op, "needs results of its operands' types");
}

static bool convert_call(Importer *im, Source *s) {
  Op callee = callee_of(im, s->op);
  bool fits = port_count(callee, SIDE_ARGUMENT) == s->count;
  for (int i = 0; fits && i < s->count; i++)
    fits = same_type(operand(s->op, i), port_value(callee, SIDE_ARGUMENT, i));
  if (!fits)
    return op_error(s->op, "has operands that @%s does not take", function_name(callee));

  g_autofree Value *arguments = g_memdup2(s->inputs, s->count * sizeof(Value));
  g_autofree MlirType *types = result_types(s->op);
  for (int i = 0; i < s->count; i++)
    if (!constrain(im, port_attr(callee, SIDE_ARGUMENT, i, "sdy.sharding"), operand(s->op, i),
                   &arguments[i]))
      return false;
  MlirLocation outer = im->caller;
  im->caller = im->b->location;
  if (!convert_region(im, callee, 0, arguments, s->count, s->results, types, result_count(s->op)))
    return false;
  im->caller = outer;
  for (int i = 0; i < result_count(s->op); i++)
    if (!constrain(im, port_attr(callee, SIDE_RESULT, i, "sdy.sharding"), result(s->op, i),
                   &s->results[i]))
      return false;
  return true;
}

bool loop_changes(MlirBlock body, Op yield, int index) {
  return index >= argument_count(body) || index >= operand_count(yield) ||
         !same_value(operand(yield, index), block_argument(body, index));
}

static bool convert_while(Importer *im, Source *s) {
  if (!check_results_like_operands(s->op))
    return false;
  Builder *b = im->b, outer = *b;
  g_autofree MlirType *types = result_types(s->op);
  g_autofree Value *carried = g_new0(Value, s->count + 1);
  g_autofree int *position = g_new0(int, s->count + 1);
  int total = 0;
  MlirBlock body = op_block(s->op, 1);
  Op yield = body_return(body);
  for (int i = 0; i < s->count; i++)
    if (loop_changes(body, yield, i)) {
      carried[total] = s->inputs[i];
      position[total++] = i;
    }
  Op loop = build_forwarding(b, OP_WHILE, carried, total, NO_ATTRS, 2);

  g_autofree Value *state = g_memdup2(s->inputs, s->count * sizeof(Value));
  for (int region = 0; region < 2; region++) {
    MlirBlock block = enter_region(b, loop, region);
    for (int k = 0; k < total; k++)
      state[position[k]] = mlirBlockAddArgument(block, types[position[k]], b->location);
    if (region == 0) {
      MlirType flag = shape_type(b->program, &(Shape){SHARDC_I1});
      if (!convert_region(im, s->op, 0, state, s->count, carried, &flag, 1))
        return false;
    } else {
      if (!convert_region(im, s->op, 1, state, s->count, s->results, types, s->count))
        return false;
      for (int k = 0; k < total; k++)
        carried[k] = expand(im, s->results[position[k]], result(loop, k));
    }
    build_op(b, OP_YIELD, carried, region == 0 ? 1 : total, NULL, 0, NO_ATTRS);
  }
  *b = outer;
  memcpy(s->results, s->inputs, s->count * sizeof(Value));
  for (int k = 0; k < total; k++)
    s->results[position[k]] = result(loop, k);
  return true;
}

static bool build_branches(Importer *im, Source *s, Value index) {
  Builder *b = im->b, outer = *b;
  int total = result_count(s->op);
  if (region_count(s->op) == 0)
    return op_error(s->op, "needs a branch");
  g_autofree MlirType *types = result_types(s->op);
  Op branches =
      build_named(b, "spmd.case", VALUES(index), types, total, NO_ATTRS, region_count(s->op));
  for (int region = 0; region < region_count(s->op); region++) {
    enter_region(b, branches, region);
    if (!convert_region(im, s->op, region, NO_VALUES, s->results, types, total))
      return false;
    for (int i = 0; i < total; i++)
      s->results[i] = expand(im, s->results[i], result(s->op, i));
    build_op(b, OP_YIELD, s->results, total, NULL, 0, NO_ATTRS);
  }
  *b = outer;
  copy_results(branches, s->results);
  return true;
}

static bool convert_case(Importer *im, Source *s) {
  return build_branches(im, s, s->inputs[0]);
}

static bool convert_if(Importer *im, Source *s) {
  Value otherwise = build_unary(im->b, OP_NOT, s->inputs[0]);
  return check_shape(im, s->op, "a condition", source_shape(im, otherwise), (Shape){SHARDC_I1}) &&
         build_branches(im, s, build_cast(im->b, otherwise, SHARDC_I32));
}

static bool convert_barrier(Importer *im, Source *s) {
  if (!check_results_like_operands(s->op))
    return false;
  if (s->count > 0)
    copy_results(build_forwarding(im->b, OP_BARRIER, s->inputs, s->count, NO_ATTRS, 0), s->results);
  return true;
}

// Tokens only order side effects, and ops that have those are refused.
static bool convert_token(Importer *im, Source *s) {
  if (carrying_of(type_of(result(s->op, 0))) != CARRIED_AS_EMPTY)
    return op_error(s->op, "needs a token as its result");
  s->results[0] = build_full(im->b, s->shape, 0);
  return true;
}

const Converter control_converters[] = {
    {"func.call", convert_call, ANY, ANY, 0, ANY_SHAPE | ANY_TYPE, OP_CALL},
    {"stablehlo.composite", convert_call, ANY, ANY, 0, ANY_SHAPE | ANY_TYPE, OP_CALL},
    {"stablehlo.while", convert_while, ANY, ANY, 2, ANY_TYPE},
    {"stablehlo.case", convert_case, 1, ANY, ANY, ANY_TYPE},
    {"stablehlo.if", convert_if, 1, ANY, 2, ANY_TYPE},
    {"stablehlo.optimization_barrier", convert_barrier, ANY, ANY, 0, ANY_TYPE},
    {"stablehlo.create_token", convert_token, 0, 1, 0, ANY_TYPE},
    {"stablehlo.after_all", convert_token, ANY, 1, 0, ANY_TYPE},
    {NULL},
};
