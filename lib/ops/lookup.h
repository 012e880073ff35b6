// Indices, and what passes and kernels ask about a scatter.
#pragma once

#include "lib/ops/equation.h"

static inline bool is_index_type(DType type) {
  return type == SHARDC_I32 || type == SHARDC_I64;
}
// Indices into a dimension of `indexed`.
Domain index_domain(Program *program, Value indexed, int dim);
// Indices moved into 0 to bound - 1, and whether they lie there.
Value clamp_indices(Builder *b, Value indices, Size bound);
Value indices_in_range(Builder *b, Value indices, Size bound);

static inline bool checks_indices(Op lookup) {
  return !attr_flag(lookup, "out_of_range") || attr_is(lookup, "out_of_range", "error");
}

// Whether a value is all zeros; also after planning, which may have resharded it.
bool is_zeros(Value value);
// The dimensions of a scatter's updates along which two of them may land on one
// element, as bits.
unsigned colliding_dims(Program *program, Op scatter);
bool updates_may_collide(Program *program, Op scatter);
