// Reductions of partial values in host memory.
#pragma once

#include "runtime/geometry/layout.h"

#include <math.h>

// A record of COMBINE_LOSS describes some of a row's logits x. Only label smoothing has the last
// two.
typedef enum {
  LOSS_MAX,
  LOSS_SUM,    // of exp(x - max)
  LOSS_TARGET, // its logit, or 0 if it is not among them
  LOSS_GAPS,   // the sum of weight * (max - x), where an infinite max counts as 0
  LOSS_WEIGHT, // the sum of the weights
  LOSS_FIELDS,
} LossField;

// Combines `count` elements of the terms, in their order. `target` may be one of the terms.
// `record` is as in Transfer, and divides `count`.
void combine(const Layout *layout, int record, void *target, const void *const *terms,
             int term_count, int64_t count);
// Turns a value into a term that leaves it unchanged when the two are combined.
void make_neutral(const Layout *layout, int record, void *value, int64_t count);

// What to subtract before exp, so that a row of -inf sums to 0, and a row with +inf to +inf. Only a
// NaN among the elements then gives NaN.
HOST_AND_DEVICE static inline float exp_shift(float max) {
  return fabsf(max) == INFINITY ? 0 : max;
}
