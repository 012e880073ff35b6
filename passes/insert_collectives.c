// Makes all communication explicit. An op that runs along a sharded dimension becomes local
// statistics, their reduction and a local finish; each spmd.reshard becomes the steps of its route.
#include "lib/cost/timing.h"
#include "lib/ops/build.h"
#include "lib/sharding/assignment.h"
#include "lib/sharding/values.h"
#include "passes/passes.h"

static bool needs_split(Program *program, Op op) {
  if (!op_info(op)->split)
    return false;
  const Rule *rule = op_rule(program, op);
  Assignment assignment;
  op_assignment(program, op, rule, &assignment);
  return op_has(op, TRAIT_ALWAYS_SPLIT) || statistic_axes(&program->mesh, rule, &assignment).count;
}

static void split_op(Program *program, Op op) {
  g_autofree char *reason = g_strdup_printf(
      "%s runs along a sharded dimension, so the ranks combine its statistics", op_short_name(op));
  g_autofree Value *results = g_new0(Value, result_count(op));
  Builder b = builder_before(program, op);
  Op marker = defining_op(build_scalar(&b, SHARDC_I1, 0));
  op_info(op)->split(&b, op, results);
  for (Op step = op_next(marker); step.ptr != op.ptr; step = op_next(step))
    shard_like_operands(program, step, reason);
  mlirOperationDestroy(marker);
  for (int i = 0; i < result_count(op); i++)
    results[i] = build_reshard(&b, results[i], value_layout(program, result(op, i)), reason);
  replace_op(op, results);
}

static bool expand_reshard(Program *program, const Machine *machine, Op op) {
  Value value = operand(op, 0);
  const Layout *from = value_layout(program, value), *to = value_layout(program, result(op, 0));
  if (!route_exists(from, to))
    return op_error(op, "cannot take <%s> to <%s>", layout_text(program, from),
                    layout_text(program, to));
  Route route = find_route(program, machine, from, to);
  Builder b = builder_before(program, op);
  for (int i = 0; i < route.count; i++)
    value = build_reshard_step(&b, route.steps[i].kind, value, route.steps[i].layout,
                               attr_string(op, "reason"));
  replace_op(op, &value);
  return true;
}

bool insert_collectives(Program *program, const Options *options) {
  Machine machine;
  if (!machine_init_for_planning(&machine, program, options))
    return false;
  Op module = module_op(program);
  FOR_EACH_NESTED_OP(op, module) {
    if (needs_split(program, op))
      split_op(program, op);
  }
  erase_unused_ops(mlirModuleGetBody(program->module));

  FOR_EACH_NESTED_OP(op, module) {
    if (op_has(op, TRAIT_REQUEST) && !expand_reshard(program, &machine, op))
      return false;
  }
  return true;
}
