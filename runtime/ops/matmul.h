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

// A back end may register the kernel `matmul_pack`, which rearranges a frozen parameter in place
// after it is loaded. That is allowed if every step that reads the parameter passes this test,
// where `first` is the first of those steps: each is a matmul with the same n, k and b.
bool matmul_may_pack(const ShardcRank *rank, const Step *step, const Tensor *parameter,
                     const Step *first);
SHARDC_MUST_USE ShardcStatus matmul_pack(ShardcRank *rank, const Step *first, Buffer parameter);
