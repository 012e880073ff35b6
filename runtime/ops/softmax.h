// Softmax and log-softmax, and their gradients. Along a sharded dimension, each is two steps:
// the first computes each row's statistics, an all-reduce combines them, and the second finishes.
#pragma once

#include "runtime/core/rank.h"

typedef enum {
  SOFTMAX_WHOLE,  // writes `result`
  SOFTMAX_STATS,  // writes `stats`
  SOFTMAX_FINISH, // reads `stats`, writes `result`
} SoftmaxPhase;

// Along the middle of [outer, length, inner]. `result` may be `input` or `grad`.
typedef struct {
  SoftmaxPhase phase;
  bool log, backward;
  int64_t outer, length, inner;
  Buffer input; // backward: the forward op's output
  Buffer grad;  // backward only
  Buffer result;
  float *stats;        // [outer, inner, 2], or backward [outer, inner, 1]
  bool keeps_infinity; // a row with +inf is NaN only there, and not throughout
  int dim;             // of the input, which is the middle one here
} SoftmaxStep;
