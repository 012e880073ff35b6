// The steps of loops and branches: reading a condition, and copying the values that they carry.
#include "runtime/ops/binder.h"

static ShardcStatus decode_copy(ShardcLibrary *library, Step *step) {
  REQUIRE(step->operand_count == step->result_count, "it needs a result for each operand");
  Place first = {0, library->bounds};
  for (int i = 0; i < step->operand_count; i++)
    REQUIRE(layout_local_bytes(layout_of(library, step->operands[i]), first) ==
                layout_local_bytes(layout_of(library, step->results[i]), first),
            "sizes differ");
  return NULL;
}

static ShardcStatus bind_copy(ShardcRank *rank, const Step *step) {
  for (int i = 0; i < step->operand_count; i++)
    TRY(copy_bytes(rank, rank_tensor_data(rank, step->results[i]), operand(rank, i).data,
                   shard_shape(rank, step->results[i])->bytes));
  return NULL;
}

RUNTIME_OP(copy, NULL, decode_copy, bind_copy);

static ShardcStatus decode_condition(ShardcLibrary *library, Step *step) {
  step->is_condition = true;
  return check_term(library, step, 0, "");
}

static ShardcStatus bind_condition(ShardcRank *rank, const Step *step) {
  return rank->backend->device->download(rank, &rank->condition, operand(rank, 0).data,
                                         shard_shape(rank, step->operands[0])->bytes);
}

// This is RUNTIME_OP written out, because its function returns a value.
static const RuntimeOp condition_op = {"condition", "c>", decode_condition, bind_condition,
                                       .runs_if_empty = true};
static const RuntimeOp *const condition_entry IN_OP_TABLE = &condition_op;

int32_t shardc_rt_condition(ShardcRank *rank, int32_t step) {
  rank->condition = 0;
  run_step(rank, &condition_op, step);
  return world_failed(rank->world) ? 0 : rank->condition;
}
