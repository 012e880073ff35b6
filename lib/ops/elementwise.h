// What the families of elementwise ops share.
#pragma once

#include "lib/kernel/body.h"
#include "lib/ops/gradient.h"
#include "lib/sharding/rule.h"

// The row of an elementwise op. `cost` and `code` go to its Generator, and the rest to its OpInfo.
#define ELEMENTWISE(kind, traits, describe, cost, code, ...)                                       \
  {kind,     TRAIT_ELEMENTWISE | (traits),    LOWER_GENERATED,                                     \
   describe, GENERATOR(ROLE_MAP, cost, code), __VA_ARGS__}

// The rule of NumPy's broadcasting. Operands from `first` on share one element type.
bool describe_broadcasting(RuleBuilder *r, int first, DType result_type);
// The same where the result has that type too. Numbers are all types but i1, and bits all but
// floats.
bool on_anything(RuleBuilder *r, Op op);
bool on_floats(RuleBuilder *r, Op op);
bool on_numbers(RuleBuilder *r, Op op);
bool on_bits(RuleBuilder *r, Op op);
bool on_integers(RuleBuilder *r, Op op);

Rewrite fold_elementwise; // applies to every elementwise op, before its own fold
Rewrite fold_involution;  // f(f(x)) is x
bool is_constant_of(Value value, double number);
// Replaces `op` by a value that may still have to be broadcast. Returns true.
bool replace_broadcast(Builder *b, Op op, Value value, Value *results);
bool drop_identity(Builder *b, Op op, double identity, Value *results); // f(x, identity) is x
bool drop_repetition(Op op, Value *results);                            // f(x, x) is x

typedef struct {
  double real;   // any type's value
  uint64_t bits; // an integer's exact value, extended as its type is
} Number;

// The operands of an op on rank-0 constants.
struct Constants {
  Builder *b;
  Op op;
  DType type; // of the first operand
  Number x, y;
};

int64_t wrapped(DType type, uint64_t bits); // keeps the bits that `type` has, and extends them
bool is_less(DType type, Number x, Number y);
// Rounds to the precision in which kernels compute a float type.
static inline double as_computed(DType type, double real) {
  return dtype_computed(type) == SHARDC_F32 ? (float)real : real;
}
// A constant of the operands' type. The first gives NO_VALUE for integers.
Value float_result(const Constants *in, double real);
Value number_result(const Constants *in, double real, uint64_t bits);

// Gradients of several steps work in f32, or f64, and round once.
Value wide_operand(const Pullback *p, int index);
Value wide_result(const Pullback *p);
// The cotangent times such a slope, in the cotangent's type.
Value chain_rule(const Pullback *p, Value slope);

static inline bool is_float(Operands in) {
  return dtype_is_float(in.type);
}
static inline Scalar rounded(Operands in, Scalar x) {
  return round_to(in.body, in.type, x);
}
