#include "lib/ir/regions.h"
#include "lib/sharding/rule.h"
#include "lib/sharding/values.h"
#include "passes/optimize_collectives/steps.h"

typedef struct {
  Program *program;
  Op loop;
  GHashTable *invariant; // the loop's own ops whose results are the same in every trip
  int64_t budget;
} Hoister;

// A loop may make no trip, so a lookup, which fails on a bad index, must stay inside it.
static bool may_run_early(Program *program, Op op) {
  const Rule *rule = op_rule(program, op);
  return rule ? !rule_looks_up(rule)
              : op_has(op, TRAIT_RESHARDS) || op_kind(op) == OP_HALO || op_kind(op) == OP_SPLICE ||
                    op_kind(op) == OP_VARIABLE_SPLICE;
}

static bool is_inside(const Hoister *h, Value value) {
  return mlirOperationEqual(mlirBlockGetParentOperation(defining_block(value)), h->loop);
}

static bool is_invariant(const Hoister *h, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_inside(h, operand(op, i)) &&
        !g_hash_table_contains(h->invariant, defining_op(operand(op, i)).ptr))
      return false;
  return may_run_early(h->program, op);
}

static bool is_affordable(Hoister *h, Op op) {
  int64_t bytes = 0;
  for (int i = 0; i < result_count(op); i++)
    bytes += most_bytes(h->program, result(op, i));
  if (bytes > h->budget)
    return false;
  h->budget -= bytes;
  return true;
}

static void hoist_from_block(Hoister *h, MlirBlock block) {
  g_autoptr(GArray) candidates = NEW_ARRAY(Op);
  FOR_EACH_OP(op, block) {
    if (is_invariant(h, op) && (!op_has(op, TRAIT_COLLECTIVE) || is_affordable(h, op))) {
      g_hash_table_add(h->invariant, op.ptr);
      g_array_append_val(candidates, op);
    }
  }
  // Backwards, so that the collectives take along just what they need.
  g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
  Op next = h->loop;
  for (guint i = candidates->len; i-- > 0;) {
    Op op = g_array_index(candidates, Op, i);
    if (!op_has(op, TRAIT_COLLECTIVE) && !g_hash_table_contains(needed, op.ptr))
      continue;
    for (int j = 0; j < operand_count(op); j++)
      g_hash_table_add(needed, defining_op(operand(op, j)).ptr);
    mlirOperationMoveBefore(op, next);
    next = op;
  }
}

void hoist_collectives(Program *program, int64_t budget) {
  g_autoptr(GArray) ops = collect_ops(module_op(program));
  for (guint i = ops->len; i-- > 0;) { // inner loops first
    Op loop = g_array_index(ops, Op, i);
    if (!is_loop(loop))
      continue;
    g_autoptr(GHashTable) invariant = g_hash_table_new(NULL, NULL);
    Hoister hoister = {program, loop, invariant, budget};
    for (int region = 0; region < region_count(loop); region++)
      hoist_from_block(&hoister, op_block(loop, region));
  }
}
