// Chooses the plan: the cheapest that takes no more launches than a plain one would.
//
// The machine model does not see that a blocking collective ends a fused kernel, makes all ranks
// wait for the slowest, and cannot overlap other work. So the plain plan is the one that is found
// when such launches are dear, and a cleverer plan may spend only the launches that it saves by
// grouping.
#pragma once

#include "lib/planner/costs.h"

// Sets each node's `layouts`.
void search_layouts(Graph *graph, const CostModel *model, bool is_strict);
