// When a function's ops run, and when the values that own memory are needed.
#pragma once

#include "lib/memory/storage.h"

// Ops are this far apart in time, which leaves room for copies just before them.
enum { TICK = 8 };

// Both ends are included. A loop's or a branch's interval covers its regions.
typedef struct {
  int first, last;
} Interval;

typedef struct {
  GArray *ops; // in program order; op i starts at (i + 1) * TICK
  GHashTable *intervals;
} Lifetimes;

Lifetimes *lifetimes_new(Op function);
void lifetimes_free(Lifetimes *lifetimes);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lifetimes, lifetimes_free)

Interval op_interval(const Lifetimes *lifetimes, Op op);
// From the op that makes the value's storage to its last reader.
// What a loop reads from outside lasts until the loop's end.
Interval value_interval(const Lifetimes *lifetimes, Value value);
// Until when the op reads its operands: later than its start if an spmd.wait ends it.
int reading_ends(const Lifetimes *lifetimes, Op op);

// The index in `ops` of the op that a time belongs to, copies before it included.
static inline int op_index_at(int time) {
  return MAX((time + TICK / 4) / TICK - 1, 0);
}
