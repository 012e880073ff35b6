// Shorthand that lets a gradient read as its formula.
#pragma once

#include "lib/gradients/gradients.h"

// Sums x over the dimensions along which `shape` broadcasts to it, and gives it that shape.
Value build_unbroadcast(Builder *b, Value x, Shape shape);

// The `out_of_range` of the op that undoes a lookup or a scatter. `ignoring` is its word for
// passing over an index.
MlirAttribute reversed_range_policy(Op op, const char *ignoring);

// The step of an attention or cross-entropy, as if its log-sum-exp were a record (lib/ops/lse.h).
typedef struct {
  Op op;       // the forward op, or a copy that simplification merges with it
  Value slope; // the log-sum-exp's cotangent, with a last dimension of size 1; or NO_VALUE
} SavedLse;

// `rank` is that of the record.
SavedLse saved_lse(const Pullback *p, int rank);

static inline Value widened(Builder *b, Value x) {
  return build_cast(b, x, SHARDC_F32);
}
static inline Value times(Builder *b, Value x, Value y) {
  return build_binary(b, OP_MUL, x, y);
}
static inline Value minus(Builder *b, Value x, Value y) {
  return build_binary(b, OP_SUB, x, y);
}
static inline Value over(Builder *b, Value x, Value y) {
  return build_binary(b, OP_DIV, x, y);
}
// Either may be NO_VALUE, which is zero.
static inline Value plus(Builder *b, Value x, Value y) {
  return !x.ptr ? y : !y.ptr ? x : build_binary(b, OP_ADD, x, y);
}
static inline Value scalar_like(Builder *b, Value x, double value) {
  return build_scalar(b, dtype_of(x), value);
}
static inline Value compared(Builder *b, Value x, const char *predicate, double y) {
  return build_compare(b, predicate, x, scalar_like(b, x, y));
}
static inline Value kept_where(Builder *b, Value condition, Value x) {
  return build_where(b, condition, x, scalar_like(b, x, 0));
}
static inline Value dropped_where(Builder *b, Value condition, Value x) {
  return build_where(b, condition, scalar_like(b, x, 0), x);
}
static inline Shape operand_shape(const Pullback *p, int index) {
  return shape_of(p->b->program, operand(p->op, index));
}
