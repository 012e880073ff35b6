// Layer norm and RMS norm along the last dimension, and the moments of a sharded row.
#pragma once

#include "runtime/core/rank.h"

typedef struct {
  int64_t rows, length;
  Buffer input, gain, bias;
  Buffer result; // moments: f32 [rows, 3]
  float epsilon;
  bool rms;
} NormStep;
