// The indices of a gather or scatter, where they are known at compile time.
#pragma once

#include "lib/ops/equation.h"

// The op's index tensor number `term`, counted from 1, without its broadcast. Leaves in `letters`
// only those along which it varies.
Value varying_index(Program *program, Op lookup, int term, char *letters);
// The elements of such an index into a dimension of `size`, as int64_t, after any clamping. NULL
// unless all are known and lie inside.
GArray *known_indices(Program *program, Op lookup, Value index, int64_t size);
