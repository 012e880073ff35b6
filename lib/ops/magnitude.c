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

static Magnitude trace(const Program *program, Value value, int depth) {
  Op op = defining_op(value);
  DType type = dtype_of(value);
  double number;
  if (is_uniform_constant(value, &number))
    return rounded_to(type, (Magnitude){fabs(number), fabs(number)});
  if (op_has(op, TRAIT_UNIT_RANGE))
    return (Magnitude){0, 1};
  if (depth == MAX_DEPTH)
    return any_of(type);
  if (op_has(op, TRAIT_REARRANGES) || op_kind(op) == OP_CAST)
    return rounded_to(type, trace(program, operand(op, 0), depth + 1));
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
