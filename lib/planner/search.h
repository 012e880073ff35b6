// Finds the layouts of least cost. One mesh axis at a time is placed throughout the whole graph,
// given the others, until none moves; on small graphs all axes then move at once.
#pragma once

#include "lib/planner/costs.h"

// Sets each node's `layouts`, and returns their cost.
double search_layouts(Graph *graph, const CostModel *model, bool is_strict);
