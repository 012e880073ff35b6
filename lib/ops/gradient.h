// What an op's `gradient` works on, and shorthand that lets gradients and expansions read as
// formulas. At ties and kinks, gradients follow PyTorch.
#pragma once

#include "lib/ops/ops.h"

#include <math.h>

// One op's step of the backward computation. A cotangent has the type of its value.
struct Pullback {
  Builder *b;
  Op op;
  const Value *dy;    // per result; NO_VALUE is zero, and at least one is not
  const bool *wanted; // per operand; an unwanted gradient may be built, and is erased later
  Value *dx;          // per operand; starts as NO_VALUE. An elementwise op's may be left broadcast.
  struct Tape *tape;  // for ops with regions, which reach outer values themselves
  bool failed;        // set after reporting an error
};

Gradient gradient_none;     // of an op that is flat almost everywhere
Gradient gradient_identity; // of an op whose result i is its operand i

// Sums x over the dimensions along which `shape` broadcasts to it, and gives it that shape.
Value build_unbroadcast(Builder *b, Value x, Shape shape);

// A factor of a product, taken apart so that the product of the others needs no division by zero.
typedef struct {
  Value is_zero; // 1 or 0
  Value nonzero; // the factor, or 1 in place of 0
} Multiplicand;

Multiplicand multiplicand_of(Builder *b, Value x);
// `all` holds the count of zeros and the product of the rest, `own` included.
Value product_of_others(Builder *b, Multiplicand all, Multiplicand own);

// The type in which a float computes: f64 for f64, and f32 for the others.
static inline DType wide_type(Value x) {
  return dtype_of(x) == SHARDC_F64 ? SHARDC_F64 : SHARDC_F32;
}
static inline Value widened(Builder *b, Value x) {
  return build_cast(b, x, wide_type(x));
}
// 1 where x and y are equal and 0 elsewhere, in their wide type.
static inline Value equal_indicator(Builder *b, Value x, Value y) {
  return build_cast(b, build_compare(b, "eq", x, y), wide_type(x));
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
static inline Value scalar_over(Builder *b, double numerator, Value x) {
  return over(b, scalar_like(b, x, numerator), x);
}
static inline Value one_minus(Builder *b, Value x) {
  return minus(b, scalar_like(b, x, 1), x);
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
// Either mask may be NO_VALUE, which holds everywhere.
static inline Value both_masks(Builder *b, Value x, Value y) {
  return !x.ptr ? y : !y.ptr ? x : build_binary(b, OP_AND, x, y);
}
// The maximum along a dimension that an exponential is shifted by. No result depends on the shift,
// so it passes no gradient.
static inline Value shifting_max(Builder *b, Value x, int dim) {
  x = build(b, OP_STOP_GRADIENT, VALUES(x), shape_of(b->program, x), NO_ATTRS);
  return build_reduce(b, "max", x, 1U << dim, true);
}
static inline Value finite_or_zero(Builder *b, Value x) {
  return dropped_where(b, compared(b, build_unary(b, OP_ABS, x), "eq", INFINITY), x);
}
static inline Shape primal_shape(const Pullback *p, int index) {
  return operand_shape(p->b, p->op, index);
}
