// The indices of each row's first `kept` elements in stable sorted order.
#pragma once

#include "runtime/core/rank.h"

typedef struct {
  int64_t rows, length, kept;
  bool descending;
  Buffer input;    // [rows, length], of any type
  int32_t *result; // [rows, kept]
} ArgsortStep;
