// The steps of --spmd-optimize-collectives.
#pragma once

#include "lib/ir/program.h"

// Moves collectives out of the loops whose values they do not depend on, while their results take
// at most `budget` bytes per loop.
void hoist_collectives(Program *program, int64_t budget);

typedef struct {
  int64_t waiting_bytes;  // of the collectives that wait for one launch
  int64_t reducing_bytes; // the same for all-reduces, which take no further memory
  int64_t early_bytes;    // of the collectives that have run before their turn
} GroupLimits;

// Launches independent collectives of one kind over the same axes as one, in `block` itself.
void group_collectives(Program *program, MlirBlock block, GroupLimits limits);
