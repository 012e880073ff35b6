// What --strict refuses: resharding an operand that its op could take as it is, were it not for
// another operand or user.
#pragma once

#include "lib/planner/costs.h"

// Takes a solved graph without shared copies. False after reporting its conflicts.
bool check_no_conflicts(const Graph *graph, const CostModel *model);
