// Runs a body's nodes in loops. A target decides how iterations are shared among lanes and threads.
//
// Each item runs one sweep over an inner nest for each stage of reductions, and then one that
// stores. Either the items are vectorised and the sweeps are plain loops, or the other way round.
#pragma once

#include "lib/kernel/lanes.h"

typedef struct Schedule Schedule;
typedef struct Sweep Sweep; // the nodes that one run over a nest computes

struct Schedule {
  Emitter e;
  bool across_items;   // the items are vectorised
  const int *outcomes; // while an interior is emitted: see interior.h
  // Unless the items are vectorised, the target supplies these. `inner_width` gives the vector
  // width for a nest; `share_sweep` runs this thread's share of a sweep.
  int (*inner_width)(const Schedule *s, const LoopNest *nest);
  void (*share_sweep)(Schedule *s, Sweep *sweep, const LoopNest *nest);
  // Where `team` threads share an item: this thread's number, and how they combine their values.
  int team;
  Value member;
  Value (*combine)(Schedule *s, Opcode opcode, Value value);
};

// Whether vectors should run across items. `shortest_row` is the least that fills a vector well.
bool prefers_across_items(const Body *body, int64_t shortest_row);
// The longest that the nest's innermost loop gets, and a number that always divides its length.
int64_t innermost_bound(const Body *body, const LoopNest *nest);
int64_t innermost_factor(const LoopNest *nest);

// Emits what does not depend on any loop, and returns the sweep over the items.
Sweep *schedule_begin(Schedule *s);
void schedule_end(Schedule *s, Sweep *items);

// Sweeps iterations `begin` to `end - 1` in order, at the emitter's current width, or one by one if
// the width belongs to another nest. `whole` promises that both are multiples of the width.
void sweep_range(Schedule *s, Sweep *sweep, Value begin, Value end, bool whole);
// Sweeps the vectors `first`, `first + step`, ... below `end`. The width divides the innermost
// loop.
void sweep_strided(Schedule *s, Sweep *sweep, Value first, Value step, Value end);
