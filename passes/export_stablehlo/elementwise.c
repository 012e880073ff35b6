// Elementwise ops. XLA gives most of them our meaning also where StableHLO leaves it open: casts
// saturate, x / 0 has all bits set, and a shift past the width gives 0 or the sign.
#include "lib/ops/gradient.h"
#include "passes/export_stablehlo/exporter.h"

static const char *const names[OP_KIND_COUNT] = {
    [OP_NEG] = "stablehlo.negate",
    [OP_ABS] = "stablehlo.abs",
    [OP_SIGN] = "stablehlo.sign",
    [OP_EXP] = "stablehlo.exponential",
    [OP_EXPM1] = "stablehlo.exponential_minus_one",
    [OP_LOG] = "stablehlo.log",
    [OP_LOG1P] = "stablehlo.log_plus_one",
    [OP_SQRT] = "stablehlo.sqrt",
    [OP_RSQRT] = "stablehlo.rsqrt",
    [OP_CBRT] = "stablehlo.cbrt",
    [OP_TANH] = "stablehlo.tanh",
    [OP_SIGMOID] = "stablehlo.logistic",
    [OP_ERF] = "chlo.erf",
    [OP_SIN] = "stablehlo.sine",
    [OP_COS] = "stablehlo.cosine",
    [OP_TAN] = "stablehlo.tan",
    [OP_FLOOR] = "stablehlo.floor",
    [OP_CEIL] = "stablehlo.ceil",
    [OP_ROUND] = "stablehlo.round_nearest_even",
    [OP_POPCOUNT] = "stablehlo.popcnt",
    [OP_CLZ] = "stablehlo.count_leading_zeros",
    [OP_NOT] = "stablehlo.not",
    [OP_CAST] = "stablehlo.convert",
    [OP_BITCAST] = "stablehlo.bitcast_convert",
    [OP_ADD] = "stablehlo.add",
    [OP_SUB] = "stablehlo.subtract",
    [OP_MUL] = "stablehlo.multiply",
    [OP_DIV] = "stablehlo.divide",
    [OP_REM] = "stablehlo.remainder",
    [OP_POW] = "stablehlo.power",
    [OP_ATAN2] = "stablehlo.atan2",
    [OP_MAX] = "stablehlo.maximum",
    [OP_MIN] = "stablehlo.minimum",
    [OP_AND] = "stablehlo.and",
    [OP_OR] = "stablehlo.or",
    [OP_XOR] = "stablehlo.xor",
    [OP_SHIFT_LEFT] = "stablehlo.shift_left",
    [OP_SHIFT_RIGHT] = "stablehlo.shift_right_logical",
    [OP_SHIFT_RIGHT_SIGNED] = "stablehlo.shift_right_arithmetic",
    [OP_COMPARE] = "stablehlo.compare",
    [OP_WHERE] = "stablehlo.select",
};

// A quotient within rounding of an integer becomes that integer, so powers of the base are exact.
static Value logarithm(Builder *b, Value x, double base) {
  Value y = build_with_scalar(b, OP_MUL, build_unary(b, OP_LOG, widened(b, x)), 1 / log(base));
  Value whole = build_unary(b, OP_ROUND, y);
  double epsilon = ldexp(1, -dtype_info(dtype_of(y))->mantissa_bits);
  Value slack = build_with_scalar(b, OP_MUL, build_unary(b, OP_ABS, whole), 1.5 * epsilon);
  Value is_near = build_compare(b, "le", build_unary(b, OP_ABS, minus(b, y, whole)), slack);
  return build_cast(b, build_where(b, is_near, whole, y), dtype_of(x));
}

// An f64 rounded to 26 bits. The rest fits in as many, so products of such halves are exact.
static Value leading_half(Builder *b, Value x) {
  Shape shape = shape_of(b->program, x);
  Value bits = build(b, OP_BITCAST, VALUES(x), shape_retyped(shape, SHARDC_I64), NO_ATTRS);
  bits = with_integer(b, OP_AND, with_integer(b, OP_ADD, bits, 1 << 26), -(INT64_C(1) << 27));
  return build(b, OP_BITCAST, VALUES(bits), shape, NO_ATTRS);
}

// A wider type holds the product exactly. In f64 it is added in four pieces, as Dekker does.
static Value fused_multiply_add(Builder *b, Value x, Value y, Value addend) {
  DType type = dtype_of(x), wide = dtype_bits(type) < 32 ? SHARDC_F32 : SHARDC_F64;
  Value product = times(b, build_cast(b, x, wide), build_cast(b, y, wide));
  Value plain = build_cast(b, plus(b, product, build_cast(b, addend, wide)), type);
  if (type != wide)
    return plain;
  Value x_high = leading_half(b, x), y_high = leading_half(b, y);
  Value xs[] = {x_high, minus(b, x, x_high)}, ys[] = {y_high, minus(b, y, y_high)}, sum = addend;
  for (int piece = 0; piece < 4; piece++)
    sum = plus(b, sum, times(b, xs[piece / 2], ys[piece % 2]));
  return build_where(b, compared(b, build_unary(b, OP_ABS, sum), "lt", INFINITY), sum, plain);
}

// By squaring, since XLA reads only the low bits of an exponent. A negative exponent gives 0,
// except for the bases 1 and -1.
static Value integer_power(Builder *b, Value x, Value exponent) {
  Value power = scalar_like(b, x, 1), square = x;
  for (int bit = 0; bit < dtype_bits(dtype_of(x)); bit++) {
    Value digit = with_integer(b, OP_AND, with_integer(b, OP_SHIFT_RIGHT, exponent, bit), 1);
    power = build_where(b, compared(b, digit, "ne", 0), times(b, power, square), power);
    square = times(b, square, square);
  }
  if (!dtype_is_signed(dtype_of(x)))
    return power;
  Value is_no_unit = compared(b, build_unary(b, OP_ABS, x), "ne", 1);
  return dropped_where(b, build_binary(b, OP_AND, compared(b, exponent, "lt", 0), is_no_unit),
                       power);
}

// What StableHLO lacks or means otherwise, from other spmd ops; otherwise NO_VALUE.
static Value composed(Builder *b, Op op) {
  Value x = operand(op, 0), y = optional_operand(op, 1);
  DTypeClass class = dtype_info(dtype_of(x))->kind;
  switch (op_kind(op)) {
  case OP_LOG2:
    return logarithm(b, x, 2);
  case OP_LOG10:
    return logarithm(b, x, 10);
  case OP_EXPM1:
  case OP_SIGMOID: // XLA would round each of their steps to 16 bits
    return dtype_of(x) == wide_type(x)
               ? NO_VALUE
               : build_cast(b, build_unary(b, op_kind(op), widened(b, x)), dtype_of(x));
  case OP_FMA:
    return fused_multiply_add(b, x, y, operand(op, 2));
  case OP_POW:
    return class == DTYPE_FLOAT ? NO_VALUE : integer_power(b, x, y);
  case OP_ABS:
    return class == DTYPE_UNSIGNED ? x : NO_VALUE;
  case OP_SIGN:
    return class == DTYPE_UNSIGNED ? with_integer(b, OP_MIN, x, 1) : NO_VALUE;
  case OP_MAX:
    return class == DTYPE_BOOL ? build_binary(b, OP_OR, x, y) : NO_VALUE;
  case OP_MIN:
    return class == DTYPE_BOOL ? build_binary(b, OP_AND, x, y) : NO_VALUE;
  default:
    return NO_VALUE;
  }
}

bool spell_elementwise(Builder *b, Op op, Value *results) {
  results[0] = composed(b, op);
  if (results[0].ptr)
    return true;
  if (!names[op_kind(op)])
    return op_error(op, "has no form in StableHLO");
  Shape shape = result_shape(b, op, 0);
  Value operands[3];
  for (int i = 0; i < operand_count(op); i++)
    operands[i] = build_broadcast(b, operand(op, i), shape);
  Attr direction = {"comparison_direction"};
  if (op_kind(op) == OP_COMPARE) {
    g_autofree char *word = g_ascii_strup(attr_string(op, "predicate"), -1);
    direction.value = hlo_attr(b, "comparison_direction %s", word);
  }
  results[0] =
      build_hlo(b, names[op_kind(op)], operands, operand_count(op), shape, ATTRS(direction));
  // StableHLO leaves an integer's division by zero open, and XLA takes x / x to be 1.
  double divisor;
  if (op_kind(op) == OP_DIV && !dtype_is_float(shape.type) &&
      !(is_uniform_constant(operand(op, 1), &divisor) && divisor != 0))
    results[0] = build_where(b, compared(b, operands[1], "eq", 0),
                             build_unary(b, OP_NOT, scalar_like(b, results[0], 0)), results[0]);
  return true;
}
