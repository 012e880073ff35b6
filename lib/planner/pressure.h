// Makes memory count in the planner's costs, for --memory-limit.
#pragma once

#include "lib/planner/graph.h"

// Charges `price` seconds per byte that a rank holds while most is alive.
void price_memory(Graph *graph, double price);
