// Matches a formula against the ops that compute a value. A pattern is written as in Lisp:
//
//   (mul x (sigmoid x))      a letter is any value, and the same one wherever it stands
//   (sub 1 s=(sigmoid x))    a number is a constant; `s=` gives a letter to a part
//   (mean x)                 the mean along the last dimension, which is kept
//   (le x 0)                 a comparison
//
// The operands of a commutative op match in either order.
#pragma once

#include "lib/ir/ir.h"

typedef struct {
  Value at['z' - 'a' + 1];
} Bindings;

static inline Value bound(const Bindings *bindings, char letter) {
  return bindings->at[letter - 'a'];
}

// Letters that are bound already keep their values. Without a match, `bindings` stays as it is.
bool match_pattern(Program *program, const char *pattern, Value value, Bindings *bindings);
