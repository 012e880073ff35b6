// What is known of a tensor of integers from the ops that compute it.
#pragma once

#include "lib/ops/build.h"

// Bounds on all elements.
typedef struct {
  double least, most;
} IntegerRange;

IntegerRange range_of(Program *program, Value integers);
static inline bool range_within(IntegerRange range, double least, double most) {
  return least <= range.least && range.most <= most;
}

// Removes each maximum and minimum of integers that always gives its first operand. Localization
// clamps indices, which would hide where they come from.
void drop_needless_clamps(Program *program);

// The element at (i, j, ...) is start + constant + steps[0] * i + steps[1] * j + ..., in the
// tensor's own wrapping arithmetic. `clamp(%position) + iota`, which reads a run of rows, has that
// start and the step 1.
typedef struct {
  Value start; // broadcasts to the tensor; NO_VALUE is zero
  int64_t constant;
  int64_t steps[MAX_RANK]; // 0 along a dimension of size 1
} Progression;

// If the ops show no more, the tensor is its own start.
Progression progression_of(Program *program, Value indices);
