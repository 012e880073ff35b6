// What is known of a loop before it runs.
#pragma once

#include "lib/ir/ir.h"

// How often an spmd.while runs its body when each variable size is at its bound, or -1 if that
// depends on data. It knows counters that go from a fixed start to a fixed end in equal steps.
int64_t trip_count(Program *program, Op loop);
// The same, but -1 also if it depends on a variable size.
int64_t fixed_trip_count(Op loop);
