// Which values share memory, and which may.
#pragma once

#include "lib/ir/function.h"

// The value that owns this one's memory. Reshapes, barriers, waits and what a loop passes on
// unchanged own none.
Value storage_of(Value value);
static inline bool owns_storage(Value value) {
  return same_value(storage_of(value), value);
}

// The operand in whose memory a result has to be computed, or -1.
int updated_operand(Op op, int result_index);
// The first operand from `start` on that the op may write the result over, or -1.
int next_overwritable(Program *program, Op op, int result_index, int start);
#define FOR_EACH_OVERWRITABLE(i, program, op, result_index)                                        \
  for (int i = -1; (i = next_overwritable(program, op, result_index, i + 1)) >= 0;)
// The spmd.wait that ends a collective, or NO_OP if it ends by itself.
Op awaited_by(Op op);

// Reports an op that the runtime cannot run, because an earlier pass should have replaced it.
bool check_runnable(MlirBlock block);
