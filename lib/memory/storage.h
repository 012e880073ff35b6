// Which values share memory, and which may.
#pragma once

#include "lib/ir/function.h"

// The op whose result or block argument the value is, and which one.
Op value_owner(Value value);
int value_number(Value value);

// The value that owns this one's memory. Reshapes, barriers, waits and what a loop passes on
// unchanged own none.
Value storage_of(Value value);
static inline bool owns_storage(Value value) {
  return same_value(storage_of(value), value);
}
int64_t most_bytes(Program *program, Value value); // on any rank, in any call

// A while or a case. The region of a kernel, by contrast, holds no tensors in memory.
bool is_control_flow(Op op);

// The operand in whose memory a result has to be computed, or -1.
int updated_operand(Op op, int result_index);
// Whether the op may write the result over the operand.
bool may_overwrite(Program *program, Op op, int operand_index, int result_index);
// The spmd.wait that ends a collective, or NO_OP if it ends by itself.
Op awaited_by(Op op);

// Reports an op that the runtime cannot run, because an earlier pass should have replaced it.
bool check_runnable(MlirBlock block);
