// What is known of a loop before it runs.
#pragma once

#include "lib/ir/ir.h"

// How often an spmd.while runs its body when each variable size is at its bound, or -1 if that
// depends on data. It knows counters that go from a fixed start to a fixed end in equal steps.
int64_t trip_count(Program *program, Op loop);
