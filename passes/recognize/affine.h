// Integer tensors that are affine functions of their elements' positions.
//
// Models build masks and indices from `arange`. With q = iota(4)[:, None] + p and k = iota(8),
// element [i, j] of q - k is i - j + p. That shows q >= k to be a causal mask with the offset p,
// and k < 0 to be false everywhere.
#pragma once

#include "passes/recognize/match.h"

enum { MAX_SCALARS = 4 };

// constant + the sum of slopes[d] * position along d + the sum of weights[i] * scalars[i]
typedef struct {
  int64_t constant;
  int64_t slopes[MAX_RANK];
  int scalar_count;
  Value scalars[MAX_SCALARS]; // tensors of one element, known only at run time
  int64_t weights[MAX_SCALARS];
} Affine;

// Reads left - right. Slope d belongs to letters[d], which must include the letters of both views.
// It assumes that adding the scalars to the positions does not overflow, and that indices are in
// range.
bool match_difference(View left, View right, const char *letters, Affine *difference);
// The value at position 0, as an i64 scalar.
Value build_affine_offset(Builder *b, const Affine *form);
// If each element is its own position along one dimension, that dimension's letter; otherwise 0.
char position_letter(View view);

// Whether all elements of a part of attention's mask are `outcome`. It assumes that the indices of
// any lookups in the mask are in range.
bool mask_is_always(View test, bool outcome);

// Replaces a comparison or a lookup of integers by a constant, if all its elements are equal. A
// lookup that checks its indices stays.
Recognizer uniform_rule;
