// Inlining.
#pragma once

#include "lib/ir/program.h"

enum { MAX_CALL_DEPTH = 200, MAX_INLINED_OPS = 4 << 20 };

// Replaces every call by its callee's body, and erases the functions that are not entries.
// Shardings on a callee's arguments and results become constraints. Returns false after reporting
// recursion, a callee without a body, or a program past MAX_NESTING or the limits above.
bool inline_calls(Program *program);
// Replaces each spmd.manual by its body, between spmd.to_local and spmd.to_global. inline_calls
// ends with this. Returns false after reporting an axis that is used against the regions around it.
bool inline_manual_regions(Program *program);
