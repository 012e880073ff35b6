// How many launches a plan will take. A collective that stands between two heavy ops blocks the
// ranks by itself. One that comes before all heavy ops, or after all, can join others of its kind.
#pragma once

#include "lib/planner/costs.h"

void mark_blocking_edges(Graph *graph);

typedef struct {
  double seconds;
  double grouped;         // launches once collectives are optimised
  double reduces_grouped; // launches if only all-reduces were grouped
} Traffic;

// An estimate for a graph whose layouts are decided.
Traffic estimate_traffic(const Graph *graph, const CostModel *model);
