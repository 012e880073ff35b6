// Inlining.
#pragma once

#include "lib/ir/program.h"

enum { MAX_CALL_DEPTH = 200, MAX_INLINED_OPS = 4 << 20 };

// Replaces every call by its callee's body, and erases the functions that are not entries.
// Shardings on a callee's arguments and results become constraints. Returns false after reporting
// recursion, a callee without a body, or a program past MAX_NESTING or the limits above.
bool inline_calls(Program *program);
