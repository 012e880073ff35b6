// An attention step, with the index arithmetic and the masks that the CPU and GPU kernels share.
#pragma once

#include "runtime/ops/log_sum_exp.h"

#include <math.h>

// The score of a key that a boolean mask or causality hides.
typedef enum {
  HIDDEN_DROPPED, // -inf
  HIDDEN_FILLED,  // a constant
  HIDDEN_BIASED,  // their own score plus a constant
} HiddenKeys;

// One letter of the equation: its local size, and its stride in each tensor, or 0.
typedef struct {
  int64_t size;
  int64_t q, k, v, mask, output, lse;
  int64_t position; // 1 for the causal letter of the queries
} AttentionDim;

// For each batch index, every query attends to the same keys. A gradient has its tensor's strides.
// In "bgrsd,bgtd,bgte->bgrse", b and g are the batch, r and s the queries, and t the keys.
typedef struct {
  int batch_rank, query_rank;
  AttentionDim batch[MAX_RANK];   // letters of q that k and v have too
  AttentionDim queries[MAX_RANK]; // the other letters of q, but its last
  AttentionDim keys;
  int64_t batch_count, query_count; // the products of those sizes
  int64_t depth, value_depth;       // the last dimensions of q and v, whose stride is 1
  float scale;
  // A query at local position s sees the local keys t <= s + shift + (offset ? *offset : 0).
  bool causal;
  int64_t shift;
  const int64_t *offset; // in device memory
  HiddenKeys hidden;     // HIDDEN_BIASED comes without a mask
  float hidden_constant;
  DType score_type; // a score is rounded to this when something other than 0 is added to it
  Buffer q, k, v, mask;
  bool stats;    // the output is f32 (max, sum, value_depth weighted values), and there is no lse
  Buffer output; // this and `lse` are operands of the backward step
  LogSumExp *lse;
  Buffer grad, dq, dk, dv; // backward only
} AttentionStep;

// `at` holds an offset into each tensor, in the fields that otherwise hold strides. This moves it
// to the element of `dims` that is number `index` in row-major order.
HOST_AND_DEVICE static inline AttentionDim
attention_advance(AttentionDim at, const AttentionDim *dims, int rank, int64_t index) {
#ifdef __CUDACC__
#pragma unroll 1 // or the kernels spill registers
#endif
  for (int d = rank - 1; d >= 0; d--) {
    const AttentionDim *dim = &dims[d];
    int64_t rest = index / dim->size, i = index - rest * dim->size;
    at.q += i * dim->q;
    at.k += i * dim->k;
    at.v += i * dim->v;
    at.mask += i * dim->mask;
    at.output += i * dim->output;
    at.lse += i * dim->lse;
    at.position += i * dim->position;
    index = rest;
  }
  return at;
}

HOST_AND_DEVICE static inline AttentionDim attention_batch(const AttentionStep *step,
                                                           int64_t index) {
  AttentionDim origin = {0};
  return attention_advance(origin, step->batch, step->batch_rank, index);
}

HOST_AND_DEVICE static inline AttentionDim attention_query(const AttentionStep *step,
                                                           AttentionDim batch, int64_t index) {
  return attention_advance(batch, step->queries, step->query_rank, index);
}

// From a query's largest score, and the sum of exp(score - max).
HOST_AND_DEVICE static inline LogSumExp attention_lse(float max, float sum) {
  float log_sum = logf(sum), value = max + log_sum;
  LogSumExp lse = {value, sum > 0 ? log_sum - (value - max) : 0};
  return lse;
}

// What the hidden keys score, unless they are biased.
HOST_AND_DEVICE static inline float attention_fill(const AttentionStep *step) {
  return step->hidden == HIDDEN_FILLED ? step->hidden_constant : -INFINITY;
}

// No biased key scores more than this. The arguments are the largest squared lengths of the scaled
// queries and of the keys, which bound a score (Cauchy-Schwarz). The margins are for rounding.
HOST_AND_DEVICE static inline float attention_biased_ceiling(const AttentionStep *step,
                                                             float query_square, float key_square) {
  float bias = step->hidden_constant;
  return 1.02F * sqrtf(query_square) * sqrtf(key_square) + bias + 0.01F * fabsf(bias);
}

// Whether a score has a weight of exactly 0 in f32, given the query's largest score or its
// log-sum-exp. exp(x) is 0 below -104, and the rest allows for the log-sum-exp's remainder.
HOST_AND_DEVICE static inline bool attention_is_weightless(float score, float top) {
  return score - top < -150;
}

// One past the last key that causality lets the query see.
HOST_AND_DEVICE static inline int64_t attention_key_end(const AttentionStep *step,
                                                        const AttentionDim *query) {
  int64_t keys = step->keys.size;
  if (!step->causal)
    return keys;
  // The offset may be any i64. Compared this way round, none overflows.
  int64_t offset = step->offset ? *step->offset : 0, end = query->position + step->shift + 1;
  if (offset >= keys - end)
    return keys;
  return offset <= -end ? 0 : end + offset;
}
