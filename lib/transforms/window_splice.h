// Says where each rank finds the elements that its windows read, as the runs of a splice.
#pragma once

#include "lib/ops/splice.h"
#include "runtime/geometry/halo.h"

// One window of an op, along a sharded dimension.
typedef struct {
  Part positions;
  SlidingWindow window;
  // Whether the places of the splice are the positions themselves. Otherwise they are a DenseRun.
  bool only_moves;
} ShardedWindow;

// The operand that an op which computes gets: `length` places on every rank, through which its
// share of the positions reads as `window` says. See rule_map_window.
typedef struct {
  int64_t length;
  SlidingWindow window;
  int64_t high;
} DenseRun;

DenseRun dense_run(const ShardedWindow *sharded);

typedef struct {
  const Part *part; // of the dimension that is read; it has no axes if each rank has all of it
  Value shard;
  const Halo *halo; // NULL if no rank lacks anything
  Value halo_value;
} WindowSources;

void splice_window(Splice *splice, const ShardedWindow *sharded, const WindowSources *sources);
// The splice, or a plainer value where it would change nothing or has no source.
Value finish_splice(Builder *b, const Splice *splice, const Layout *layout);
