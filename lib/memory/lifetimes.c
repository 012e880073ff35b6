#include "lib/memory/lifetimes.h"

#include "lib/ir/regions.h"

static void define(Lifetimes *lifetimes, const void *key, Interval interval) {
  g_hash_table_insert(lifetimes->intervals, (void *)key, g_memdup2(&interval, sizeof interval));
}

static void number_ops(Lifetimes *lifetimes, MlirBlock block, int start) {
  for (int i = 0; i < argument_count(block); i++)
    define(lifetimes, block_argument(block, i).ptr, (Interval){start, start});
  FOR_EACH_OP(op, block) {
    g_array_append_val(lifetimes->ops, op);
    Interval interval = {(int)lifetimes->ops->len * TICK, (int)lifetimes->ops->len * TICK};
    for (int region = 0; is_control_flow(op) && region < region_count(op); region++) {
      number_ops(lifetimes, op_block(op, region), interval.first);
      interval.last = (int)lifetimes->ops->len * TICK + TICK / 2;
    }
    define(lifetimes, op.ptr, interval);
    for (int i = 0; i < result_count(op); i++)
      define(lifetimes, result(op, i).ptr, interval);
  }
}

static void record_use(Lifetimes *lifetimes, Value value, Op user) {
  Interval *life = g_hash_table_lookup(lifetimes->intervals, storage_of(value).ptr);
  life->last = MAX(life->last, op_interval(lifetimes, user).first);
  for (Op outer = parent_op(user); is_control_flow(outer); outer = parent_op(outer)) {
    Interval around = op_interval(lifetimes, outer);
    if (around.first > life->first && is_loop(outer))
      life->last = MAX(life->last, around.last);
  }
}

Lifetimes *lifetimes_new(Op function) {
  Lifetimes *lifetimes = g_new(Lifetimes, 1);
  *lifetimes = (Lifetimes){NEW_ARRAY(Op), g_hash_table_new_full(NULL, NULL, NULL, g_free)};
  number_ops(lifetimes, op_block(function, 0), 0);
  FOR_EACH_ITEM(Op, op, lifetimes->ops) {
    for (int j = 0; j < operand_count(*op); j++)
      record_use(lifetimes, operand(*op, j), *op);
  }
  return lifetimes;
}

void lifetimes_free(Lifetimes *lifetimes) {
  g_hash_table_unref(lifetimes->intervals);
  g_array_unref(lifetimes->ops);
  g_free(lifetimes);
}

Interval op_interval(const Lifetimes *lifetimes, Op op) {
  return *(const Interval *)g_hash_table_lookup(lifetimes->intervals, op.ptr);
}

Interval value_interval(const Lifetimes *lifetimes, Value value) {
  return *(const Interval *)g_hash_table_lookup(lifetimes->intervals, storage_of(value).ptr);
}

int reading_ends(const Lifetimes *lifetimes, Op op) {
  Op wait = awaited_by(op);
  return op_interval(lifetimes, wait.ptr ? wait : op).first;
}
