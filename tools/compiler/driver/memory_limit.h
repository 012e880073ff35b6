// --memory-limit. The planner gets the lowest price on memory at which its plan fits, and overlap
// gets the memory that is left. Each trial compiles a copy of the program as far as its arena, so
// the figure that is checked is exact.
#pragma once

#include "passes/passes.h"

// The search that stands in for a pass under the limit, or else the pass itself.
PassFunction *pass_under_limit(PassFunction *pass);
