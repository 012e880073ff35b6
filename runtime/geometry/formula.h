// How a variable size follows from earlier ones. The compiler and the runtime share it.
#pragma once

#include "runtime/geometry/layout.h"

// No factor, offset or divisor is larger, so with sizes below 2^31 nothing overflows.
enum { MAX_FORMULA_CONSTANT = 1 << 27 };

// (factors[0] * size 0 + factors[1] * size 1 + ... + offset) / divisor, rounded down. The length
// of a convolution of width 10 and stride 5 over size 0 is {{1}, -5, 5}.
typedef struct {
  int64_t factors[MAX_SYMBOLS], offset;
  int64_t divisor; // 0 for a size that depends on no other
} SizeFormula;

// The sizes that the formula reads, as bits.
static inline unsigned formula_terms(const SizeFormula *formula) {
  unsigned terms = 0;
  for (int i = 0; i < MAX_SYMBOLS; i++)
    terms |= (unsigned)(formula->factors[i] != 0) << i;
  return terms;
}

static inline int64_t formula_evaluate(const SizeFormula *formula, const int64_t *sizes) {
  int64_t sum = formula->offset;
  for (unsigned rest = formula_terms(formula); rest; rest &= rest - 1)
    sum += formula->factors[__builtin_ctz(rest)] * sizes[__builtin_ctz(rest)];
  return sum / formula->divisor - (sum % formula->divisor < 0);
}
