// Writes a solved graph into the IR: a sharding on every value, and an spmd.reshard, with its
// reason, wherever a user needs another one.
#pragma once

#include "lib/planner/costs.h"

// False after reporting a pending reduction that an annotation asks for and nothing produces.
bool apply_layouts(const Graph *graph, const CostModel *model);
