// A batched matrix product, with an optional addend.
#pragma once

#include "runtime/core/rank.h"
#include "runtime/geometry/matmul.h"

typedef enum { ADDEND_NONE, ADDEND_BIAS, ADDEND_FULL } Addend;

typedef struct {
  Matmul shape;    // no size is 0
  Buffer a, b, c;  // in the order of `shape`; c has the operands' type or is f32
  int b_parameter; // the parameter that b is, or -1
  Addend addend_kind;
  Buffer addend;       // of c's type; a full addend may be c itself
  int64_t bias_length; // c's element at offset i gets bias[i % bias_length]; usually n
} MatmulStep;
