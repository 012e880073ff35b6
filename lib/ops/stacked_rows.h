// JAX's gradient of a loop saves a row in each trip for all that the backward loop reads, even for
// the constant start of `u.at[1:-1].set(v)`. That hides where the backward loop's slices lie.
//
//   stack = while (i) { stack[i] = [1, 1] };  stack[j]     ->     [1, 1]
#pragma once

#include "lib/ops/build.h"

// A copy of the row that the gather reads, if that is made of integers, and the same in all trips
// of the loop that wrote it. Otherwise NO_VALUE.
Value invariant_row(Builder *b, Op gather);
