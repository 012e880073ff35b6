// What the planner minimises, in seconds.
#pragma once

#include "lib/cost/timing.h"
#include "lib/planner/graph.h"

typedef struct {
  Program *program;
  const Options *options;
  int64_t keep_budget; // the options' own, or less under --memory-limit
  double peak_price;   // under --memory-limit, in seconds per byte that is alive at the peak
  Machine machine;
  double excess_price; // in seconds per byte of the excess that footprint.h describes
} CostModel;

typedef struct {
  double seconds;
  int32_t launches;
  int16_t all_reduces, reduce_scatters; // among the launches
} Cost;

// The node's own work under a strategy, of which only `active_axes` count.
Cost node_cost(const CostModel *model, const Signature *signature, const Strategy *strategy,
               unsigned active_axes, const Layout *const *layouts);
// With `is_strict`, anything beyond slicing and finishing reductions is a last resort.
Cost edge_cost(const CostModel *model, const Layout *from, const Layout *to, bool is_strict);
