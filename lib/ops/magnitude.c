#include "lib/ops/magnitude.h"

#include "lib/ops/ops.h"

#include <math.h>

enum { MAX_DEPTH = 8 };

// The numbers that a type holds without wrapping around or rounding to zero or infinity.
static Magnitude safe_range(DType type) {
  if (!dtype_is_float(type))
    return (Magnitude){1, ldexp(1, MAX(dtype_bits(type) - 2, 0))};
  int bias = (1 << (dtype_info(type)->exponent_bits - 1)) - 1;
  return (Magnitude){ldexp(1, 1 - bias), ldexp(1, bias)};
}

static Magnitude any_of(DType type) {
  if (dtype_is_float(type))
    return (Magnitude){0, INFINITY};
  return (Magnitude){0, type == SHARDC_I1 ? 1 : ldexp(1, dtype_bits(type))};
}

static Magnitude rounded_to(DType type, Magnitude exact) {
  Magnitude safe = safe_range(type);
  if (exact.most <= safe.most)
    return (Magnitude){exact.least >= safe.least ? exact.least : 0, exact.most};
  return any_of(type);
}

static bool is_never_negative(Value value) {
  Op op = defining_op(value);
  bool copies = op_has(op, TRAIT_REARRANGES | TRAIT_SELECTS) ||
                (op_kind(op) == OP_CAST && dtype_is_float(dtype_of(value)));
  return copies ? is_never_negative(operand(op, 0)) : op_has(op, TRAIT_NEVER_NEGATIVE);
}

// Whether it is x / (sum(x) + epsilon) with x >= 0, as the weights of a token's experts are.
static bool is_share_of_sum(Op division) {
  Op sum = defining_op(operand(division, 1));
  double epsilon;
  if (op_kind(sum) == OP_ADD && is_uniform_constant(operand(sum, 1), &epsilon) && epsilon >= 0)
    sum = defining_op(operand(sum, 0));
  Value x = operand(division, 0);
  return op_kind(sum) == OP_REDUCE && attr_is(sum, "kind", "sum") &&
         same_value(operand(sum, 0), x) && rank_of(result(sum, 0)) == rank_of(x) &&
         dtype_is_float(dtype_of(x)) && is_never_negative(x);
}

static Magnitude trace(const Program *program, Value value, int depth) {
  Op op = defining_op(value);
  DType type = dtype_of(value);
  double number;
  if (is_uniform_constant(value, &number))
    return rounded_to(type, (Magnitude){fabs(number), fabs(number)});
  if (op_has(op, TRAIT_UNIT_RANGE) || (op_kind(op) == OP_DIV && is_share_of_sum(op)))
    return (Magnitude){0, 1};
  if (depth == MAX_DEPTH)
    return any_of(type);
  if (op_has(op, TRAIT_REARRANGES) || op_kind(op) == OP_CAST)
    return rounded_to(type, trace(program, operand(op, 0), depth + 1));
  if (op_kind(op) == OP_GATHER || op_kind(op) == OP_SLICE)
    return (Magnitude){0, trace(program, operand(op, 0), depth + 1).most};
  if (op_kind(op) == OP_MUL) {
    Magnitude x = trace(program, operand(op, 0), depth + 1);
    Magnitude y = trace(program, operand(op, 1), depth + 1);
    return rounded_to(type, (Magnitude){x.least * y.least, x.most * y.most});
  }
  if (op_kind(op) == OP_SIZE_VALUE) {
    int symbol = find_symbol(program, attr_string(op, "name"));
    return (Magnitude){(double)program->symbols.min[symbol], (double)program->symbols.max[symbol]};
  }
  return any_of(type);
}

Magnitude magnitude_of(const Program *program, Value value) {
  return trace(program, value, 0);
}

bool other_factor_is_finite(Program *program, Op op, int index) {
  return isfinite(magnitude_of(program, operand(op, 1 - index)).most);
}
