// What is known of the size of a tensor's elements before the program runs.
#pragma once

#include "lib/ir/ir.h"

// Bounds on |x| for every element x that is not NaN. A cast of a mask to f32 has {0, 1}, and an f32
// of which nothing is known has {0, INFINITY}.
typedef struct {
  double least, most;
} Magnitude;

Magnitude magnitude_of(const Program *program, Value value);
// The `passes_sum` of a product of two operands.
bool other_factor_is_finite(Program *program, Op op, int index);
