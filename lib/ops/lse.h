// The record in which attention and cross-entropy save a row's log-sum-exp for their backward ops.
//
// One f32 is too coarse: for 8 scores of -1e9 it is -1e9, and exp(score - lse) would be 1. So a
// last dimension holds the rounded value and what the rounding took off, here (-1e9, log 8). The
// ops may be written with the value alone, and `expand` gives them the record.
#pragma once

#include "lib/ops/gradient.h"
#include "lib/sharding/rule.h"

enum { LSE_VALUE, LSE_REMAINDER, LSE_FIELDS };

Shape lse_record_shape(Shape rows);
// Whether an op's tensor has to be a record, where its rows have `row_rank` dimensions.
bool expects_lse_record(const RuleBuilder *r, int tensor, int row_rank);

// From a maximum and the log of the sum of exp(x - max), each with a last dimension of size 1.
Value build_lse_record(Builder *b, Value max, Value log_sum);
// A record of the plain `lse`, without a remainder.
Value build_padded_lse(Builder *b, Value lse);
// A copy of a forward op whose plain log-sum-exp, result 1, is a record.
Op build_with_lse_record(Builder *b, Op forward);

// The values alone, without the record's dimension.
Value build_plain_lse(Builder *b, Value record);
// x - lse, in the record's type. The last dimension of x runs along the row.
Value build_minus_lse(Builder *b, Value x, Value record);

// For gradients: an attention or cross-entropy, as if its log-sum-exp were a record.
typedef struct {
  Op op;       // the forward op, or a copy that simplification merges with it
  Value slope; // the log-sum-exp's cotangent, with a last dimension of size 1; or NO_VALUE
} SavedLse;

// `rank` is that of the record.
SavedLse saved_lse(const Pullback *p, int rank);
