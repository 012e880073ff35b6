// Puts a function's values into buffers. A result takes over the buffer of an operand that ends
// there, and is computed straight into the port or the loop-carried value that it ends up in.
// Where neither is possible but one is required, an spmd.copy is inserted.
#pragma once

#include "lib/memory/addresses.h"
#include "lib/memory/lifetimes.h"

typedef struct {
  Address address;
  int64_t bytes;
  Interval interval; // of all the values that it holds, one after another
  int busy_until;    // the last use of its present value
  int operands;      // how many of those of the op being assigned lie in it
  bool is_read_only;
  bool is_reserved; // for the value that a port or a loop expects in it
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
