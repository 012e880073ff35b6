// How much memory the fullest rank needs at the largest sizes. Needs STAGE_PLANNED.
#pragma once

#include "lib/ir/function.h"

int64_t arena_bytes(Op function);

// Frozen and updated arguments of all functions, each name counted once.
int64_t parameter_bytes(Program *program);

typedef struct {
  Op op;
  int64_t bytes; // of the arena that hold live values while the op runs
} LiveBytes;

// One LiveBytes per op that runs, in program order, nested ops included. The caller frees it.
GArray *live_bytes(Program *program, Op function);
