// The rules of --spmd-recognize. Each is an identity up to rounding; docs/jax.md lists the few
// places where one gives a number and the decomposed form NaN.
#pragma once

#include "lib/ops/match.h"
#include "passes/recognize/affine.h"
#include "passes/recognize/sharded_dims.h"

// softmax.c

Recognizer absolute_sum_rule, shift_slope_rule, absolute_slope_rule, softmax_rule,
    softmax_backward_rule, log_softmax_rule, log_softmax_backward_rule, log_sum_exp_rule,
    sigmoid_rule;

// What a log-softmax or a log-sum-exp is taken of.
typedef struct {
  View values;
  Row row;
  // It subtracts no infinite maximum, as JAX's logsumexp does not. So a row with +inf has a
  // log-sum-exp of +inf, and not NaN.
  bool keeps_infinity;
} Logits;

// Whether `view` is log(sum(exp(*input))), where *input is the logits, or those less their maximum.
// Their row gets the letter A.
bool match_log_sum_exp(View view, View *input, Logits *logits);
// Whether `view` is a log-softmax op, or x - logsumexp(x).
bool match_log_softmax(View view, Logits *logits);
// The row that a softmax or log-softmax, or the backward op of one, works along.
Row softmax_row(View view);
// What a softmax or log-softmax op is taken of.
Logits softmax_logits(View view);
// Takes a factor that is an op of this kind out of the product.
View take_kind(Product *product, OpKind kind);

// norm.c

Recognizer norm_rule, gain_rule, bias_rule, centred_sum_rule, moments_rule;

// lookup.c

Recognizer diagonal_rule, embedding_rule, embedding_backward_rule;

// runs.c and blocks.c. Each takes a gather or a scatter, and gives its replacement or NO_VALUE.

Value lookup_by_runs(Builder *b, Op lookup);
Value lookup_by_blocks(Builder *b, Op lookup, ShardedDims *sharded);

// experts.c

Recognizer picked_matrix_rule;

// loss.c

Recognizer picked_log_probability_rule, one_hot_loss_rule, normalizer_loss_rule, loss_backward_rule,
    normalizer_backward_rule;

// attention.c

Recognizer repeated_heads_rule;

void recognize_attention(Program *program, Op function, bool awaits_gradient);

// masks.c

typedef struct {
  View test;
  bool hides; // the test holds for the keys that are not seen
} Mask;

// The letters of an attention's scores.
typedef struct {
  Term all, of_keys; // `of_keys` are those that k has too
  char key;
  char single_query; // a query dimension of size 1, along which no mask can vary; or 0
} ScoreLetters;

// Query s sees the keys t <= s + offset, and no others.
typedef struct {
  char query; // 0 without such a limit
  Affine offset;
} Causal;

bool match_causal(Mask mask, const ScoreLetters *letters, Causal *causal);

// A conjunction of masks, divided into what the attention op computes and what it has to read.
typedef struct {
  Causal causal;
  Value rest;   // true for visible keys, with the scores' dimensions; or NO_VALUE
  bool reduced; // `rest` lacks a part that is causal or always true
} MaskParts;

void split_mask(Builder *b, Mask mask, const ScoreLetters *letters, MaskParts *parts);
// The op's offset operand, or NO_VALUE where it needs none.
Value build_causal_offset(Builder *b, const Causal *causal);

Recognizer attention_mask_rule, conjunction_rule;
