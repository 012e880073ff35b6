// Embedding and cross-entropy, which index a vocabulary that may be sharded. Their kernels check
// the indices, so they are called even on a rank whose results are empty.
#pragma once

#include "runtime/ops/log_sum_exp.h"

// This rank holds the entries from `start` to `start + count - 1` of `whole`.
typedef struct {
  int64_t start, count, whole;
  bool strict; // an index outside the vocabulary is a fault, and not just skipped
  bool has_ignored;
  int64_t ignored; // `ignore_index` or `padding_idx`
} VocabularyShard;

HOST_AND_DEVICE static inline bool is_ignored(const VocabularyShard *vocabulary, int64_t index) {
  return vocabulary->has_ignored && index == vocabulary->ignored;
}

HOST_AND_DEVICE static inline bool is_held(const VocabularyShard *vocabulary, int64_t index) {
  return index >= vocabulary->start && index < vocabulary->start + vocabulary->count;
}

typedef struct {
  VocabularyShard vocabulary; // only the backward step heeds the ignored row
  int64_t count, width;
  Buffer indices; // [count], i32 or i64
  Buffer table;   // [vocabulary.count, width]: the forward operand, the backward result
  Buffer rows;    // [count, width]: the forward result, the backward operand
  Buffer addend;  // backward: optional, and may be `table` itself
  bool backward;
} EmbeddingStep;

// Eight bytes of the row that a rank gives for an index that it does not hold. Where another rank
// holds it, they are -0, since adding that leaves the other's elements as they are. In an integer,
// and in some 8-bit floats, the sign bit alone is no zero.
HOST_AND_DEVICE static inline uint64_t absent_bits(const EmbeddingStep *step, int64_t index) {
  DType type = step->table.type;
  if (!dtype_is_float(type) || dtype_is_fp8(type) || index < 0 || index >= step->vocabulary.whole)
    return 0;
  uint64_t bits = 0;
  for (int end = dtype_bits(type); end <= 64; end += dtype_bits(type))
    bits |= UINT64_C(1) << (end - 1);
  return bits;
}

typedef struct {
  VocabularyShard vocabulary;
  int64_t rows;
  Buffer logits;        // [rows, vocabulary.count]
  Buffer targets;       // [rows], i32 or i64
  const float *weights; // [vocabulary.whole], or NULL
  float smoothing;
  float *stats; // forward: [rows, stat_count]
  int stat_count;
  const LogSumExp *lse; // backward: [rows]
  const float *grad;    // backward: [rows]
  Buffer result;        // backward: like the logits, and may be them
  bool keeps_softmax;   // backward: in a row whose target is out of range, in place of zeros
  bool backward;
} LossStep;
