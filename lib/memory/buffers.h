// Buffer assignment. An op's result overwrites an operand that nothing reads later, and a value
// that is returned or carried by a loop is computed in the buffer where it must end up. So in
// `%a = exp %x; %b = tanh %a; return %b` both lie in the function's result. Where an update in
// place or a destination cannot be had that way, an spmd.copy is inserted.
#pragma once

#include "lib/memory/addresses.h"
#include "lib/memory/lifetimes.h"

typedef struct {
  Address address;
  int64_t bytes;
  Interval interval; // of all the values that it holds, one after another
  int busy_until;    // the last use of its present value
  int operands;      // how many operands of the current op lie in it
  bool is_read_only;
  bool is_reserved; // for the value that a result or a loop expects in it
  bool awaits_copy;
} AssignedBuffer;

typedef struct {
  GPtrArray *all;
  GHashTable *by_value;
  int steps; // for op_index_at
} Buffers;

Buffers *assign_buffers(Program *program, Op function);
AssignedBuffer *buffer_of(const Buffers *buffers, Value value);
void buffers_free(Buffers *buffers);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Buffers, buffers_free)
