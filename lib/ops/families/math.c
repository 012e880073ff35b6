// Transcendental functions. Kernels compute them without branches or library calls. Each is within
// a few units in the last place of an f32, and follows C at zeros, infinities and NaN. log2, log10,
// cbrt and pow work in f64, so they are exact wherever an f32 can hold the true result. An f64
// operand goes to lib/kernel/math_f64.h wherever the formula depends on the width.
#include "lib/kernel/math_f64.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/families/families.h"

#include <math.h>

// ln 2 in two pieces. The first has 9 bits, so its multiples are exact.
static const double LN2_HIGH = 0.693359375, LN2_LOW = M_LN2 - 0.693359375;

#define POLYNOMIAL(b, x, ...) horner(b, x, COUNTED(double, __VA_ARGS__))

static Scalar square(Body *b, Scalar x) {
  return binary(b, S_MUL, x, x);
}

static Scalar bits_of(Body *b, Scalar x) {
  return convert(b, S_BITCAST, x->type == F64 ? I64 : I32, x);
}

static Scalar has_sign_bit(Body *b, Scalar x) {
  return compare_with(b, LT, bits_of(b, x), 0);
}

static Scalar power_of_two(Body *b, Scalar n) {
  return convert(b, S_BITCAST, F32, binary_with(b, S_SHL, binary_with(b, S_ADD, n, 127), 23));
}

// exp(x) = 2^n (1 + rest)
typedef struct {
  Scalar n, rest;
} ExpParts;

static ExpParts exponential(Body *b, Scalar x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  Scalar shifted = muladd(b, x, constant_like(b, x, M_LOG2E), constant_like(b, x, 0x1.8p23));
  Scalar n = binary_with(b, S_SUB, shifted, 0x1.8p23);
  Scalar r =
      muladd(b, n, constant_like(b, x, -LN2_LOW), muladd(b, n, constant_like(b, x, -LN2_HIGH), x));
  Scalar series = POLYNOMIAL(b, r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  return (ExpParts){binary_with(b, S_SUB, bits_of(b, shifted), 0x4b400000),
                    muladd(b, square(b, r), series, r)};
}

static Scalar exp_of(Body *b, Scalar x) {
  if (x->type == F64)
    return exp_f64(b, x);
  // Below the limit the result is 0. Computing that by underflow is slow on some processors.
  Scalar vanishes = compare_with(b, LT, x, -104);
  ExpParts e = exponential(b, at_most(b, choose(b, vanishes, constant_like(b, x, 0), x), 89));
  // Two steps reach subnormal numbers and infinity.
  Scalar half = binary_with(b, S_ASHR, e.n, 1), scale = power_of_two(b, half);
  Scalar value = binary(b, S_MUL, muladd(b, e.rest, scale, scale),
                        power_of_two(b, binary(b, S_SUB, e.n, half)));
  return choose(b, vanishes, constant_like(b, x, 0), value);
}

static void gradient_exp(Pullback *p) {
  p->dx[0] = chain_rule(p, wide_result(p));
}

// For x from -20 to 89. It computes half of the result, which cannot overflow early.
static Scalar bounded_expm1(Body *b, Scalar x) {
  ExpParts e = exponential(b, x);
  Scalar scale = power_of_two(b, binary_with(b, S_SUB, e.n, 1));
  Scalar half = muladd(b, scale, e.rest, binary_with(b, S_SUB, scale, 0.5));
  return choose(b, compare_with(b, EQ, e.n, 0), e.rest, binary(b, S_ADD, half, half));
}

static Scalar expm1_of(Body *b, Scalar x) {
  if (x->type == F64)
    return expm1_f64(b, x);
  return binary(b, S_COPYSIGN, bounded_expm1(b, at_most(b, at_least(b, x, -20), 89)), x);
}

static void gradient_expm1(Pullback *p) {
  p->dx[0] = chain_rule(p, build_with_scalar(p->b, OP_ADD, wide_result(p), 1));
}

static Scalar tanh_of(Body *b, Scalar x) {
  Scalar twice = binary_with(b, S_MUL, at_most(b, unary(b, S_ABS, x), x->type == F64 ? 20 : 10), 2);
  Scalar e = x->type == F64 ? expm1_f64(b, twice) : bounded_expm1(b, twice);
  return binary(b, S_COPYSIGN, binary(b, S_DIV, e, binary_with(b, S_ADD, e, 2)), x);
}

static void gradient_tanh(Pullback *p) {
  Value y = wide_result(p);
  p->dx[0] = chain_rule(p, one_minus(p->b, times(p->b, y, y)));
}

static Scalar sigmoid_of(Body *b, Scalar x) {
  Scalar e = exp_of(b, unary(b, S_NEG, unary(b, S_ABS, x)));
  return binary(b, S_DIV, choose(b, compare_with(b, GE, x, 0), constant_like(b, x, 1), e),
                binary_with(b, S_ADD, e, 1));
}

static void gradient_sigmoid(Pullback *p) {
  Value y = wide_result(p);
  p->dx[0] = chain_rule(p, times(p->b, one_minus(p->b, y), y));
}

static Domain first_is_positive(Program *program G_GNUC_UNUSED, Op op G_GNUC_UNUSED, int index) {
  return (Domain){.positive = index == 0};
}

// The logarithm of an f32, computed in `type`. With x = 2^k (1 + f) and s = f / (2 + f), it is
// k ln 2 + 2 atanh(s).
static Scalar logarithm(Body *b, Scalar x, ScalarType type) {
  static const double series[] = {2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13};
  const double root_half_bits = 0x3f3504f3;
  Scalar tiny = compare_with(b, LT, x, 0x1p-126);
  Scalar bits = bits_of(b, choose(b, tiny, binary_with(b, S_MUL, x, 0x1p24), x));
  bits = binary_with(b, S_SUB, bits, root_half_bits);
  Scalar k = binary_with(b, S_ASHR, bits, 23);
  k = convert(b, S_TO_FLOAT, type, choose(b, tiny, binary_with(b, S_SUB, k, 24), k));
  Scalar m = convert(b, S_BITCAST, F32,
                     binary_with(b, S_ADD, binary_with(b, S_AND, bits, 0x7fffff), root_half_bits));
  Scalar f = resize(b, type, binary_with(b, S_SUB, m, 1), true);
  Scalar s = binary(b, S_DIV, f, binary_with(b, S_ADD, f, 2)), z = square(b, s);
  Scalar tail = muladd(b, z, horner(b, z, series, type == F64 ? 6 : 4), unary(b, S_NEG, f));
  Scalar value = binary(b, S_ADD, muladd(b, s, tail, binary_with(b, S_MUL, k, LN2_LOW)), f);
  value = muladd(b, k, constant_like(b, k, LN2_HIGH), value);

  value = choose(b, compare_with(b, EQ, x, INFINITY), constant_like(b, k, INFINITY), value);
  value = choose(b, compare_with(b, EQ, x, 0), constant_like(b, k, -INFINITY), value);
  return choose(b, compare_with(b, GE, x, 0), value, constant_like(b, k, NAN));
}

static Scalar log_of(Body *b, Scalar x) {
  if (x->type == F64)
    return log_f64(b, x);
  return logarithm(b, x, F32);
}

static Scalar log2_of(Body *b, Scalar x) {
  if (x->type == F64)
    return log2_f64(b, x);
  return resize(b, F32, binary_with(b, S_MUL, logarithm(b, x, F64), M_LOG2E), true);
}

static Scalar log10_of(Body *b, Scalar x) {
  if (x->type == F64)
    return log10_f64(b, x);
  return resize(b, F32, binary_with(b, S_MUL, logarithm(b, x, F64), M_LOG10E), true);
}

// It divides last, since 1 / x overflows for the smallest numbers.
static void gradient_log(Pullback *p) {
  Builder *b = p->b;
  Value dy = widened(b, p->dy[0]);
  if (op_kind(p->op) != OP_LOG)
    dy = build_with_scalar(b, OP_MUL, dy, op_kind(p->op) == OP_LOG2 ? M_LOG2E : M_LOG10E);
  p->dx[0] = build_cast(b, over(b, dy, wide_operand(p, 0)), dtype_of(p->dy[0]));
}

// The quotient makes up for what 1 + x rounds away.
static Scalar log1p_of(Body *b, Scalar x) {
  Scalar sum = binary_with(b, S_ADD, x, 1);
  Scalar value =
      binary(b, S_MUL, log_of(b, sum), binary(b, S_DIV, x, binary_with(b, S_SUB, sum, 1)));
  Scalar exact = binary(b, S_OR, compare_with(b, EQ, sum, 1), compare_with(b, EQ, x, INFINITY));
  return choose(b, exact, x, value);
}

static void gradient_log1p(Pullback *p) {
  Builder *b = p->b;
  p->dx[0] = chain_rule(p, scalar_over(b, 1, build_with_scalar(b, OP_ADD, wide_operand(p, 0), 1)));
}

static Scalar sqrt_of(Body *b, Scalar x) {
  return unary(b, S_SQRT, x);
}

static void gradient_sqrt(Pullback *p) {
  p->dx[0] = chain_rule(p, scalar_over(p->b, 0.5, wide_result(p)));
}

static double reciprocal_sqrt(double x) {
  return 1 / sqrt(x);
}

static Scalar rsqrt_of(Body *b, Scalar x) {
  return binary(b, S_DIV, constant_like(b, x, 1), sqrt_of(b, x));
}

static void gradient_rsqrt(Pullback *p) {
  Builder *b = p->b;
  Value y = wide_result(p);
  p->dx[0] = chain_rule(p, times(b, times(b, y, y), build_with_scalar(b, OP_MUL, y, -0.5)));
}

// |x| to an f64 power, as 2^n exp(r) with a whole n and a small r. Only the result is rounded to
// f32.
static Scalar magnitude_power(Body *b, Scalar x, Scalar y) {
  if (x->type == F64)
    return magnitude_power_f64(b, x, y);
  Scalar t = binary(b, S_MUL, y, logarithm(b, unary(b, S_ABS, x), F64));
  t = at_most(b, at_least(b, t, -200), 200);
  // Adding 1.5 * 2^52 rounds to an integer, and leaves that integer in the low bits.
  Scalar shifted = muladd(b, t, constant_like(b, t, M_LOG2E), constant_like(b, t, 0x1.8p52));
  Scalar r = muladd(b, binary_with(b, S_SUB, shifted, 0x1.8p52), constant_like(b, t, -M_LN2), t);
  Scalar series =
      POLYNOMIAL(b, r, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320);
  Scalar exponent = binary_with(b, S_ADD, convert(b, S_BITCAST, I64, shifted), 1023);
  Scalar scale = convert(b, S_BITCAST, F64, binary_with(b, S_SHL, exponent, 52));
  return resize(b, F32, binary(b, S_MUL, series, scale), true);
}

static Scalar cbrt_of(Body *b, Scalar x) {
  if (x->type == F64)
    return cbrt_f64(b, x);
  return binary(b, S_COPYSIGN, magnitude_power(b, x, real(b, F64, 1. / 3)), x);
}

static void gradient_cbrt(Pullback *p) {
  Value y = wide_result(p);
  p->dx[0] = chain_rule(p, scalar_over(p->b, 1.0 / 3, times(p->b, y, y)));
}

static Scalar is_fraction(Body *b, Scalar x) {
  return compare(b, NE, unary(b, S_FLOOR, x), x);
}

static Scalar pow_of(Body *b, Scalar x, Scalar y) {
  Scalar is_one =
      binary(b, S_OR, compare_with(b, EQ, y, 0), compare_with(b, EQ, unary(b, S_ABS, x), 1));
  Scalar value =
      choose(b, is_one, constant_like(b, x, 1), magnitude_power(b, x, resize(b, F64, y, true)));
  Scalar keeps_sign = choose(b, is_fraction(b, binary_with(b, S_MUL, y, 0.5)),
                             binary(b, S_COPYSIGN, value, x), value);
  Scalar has_no_root = both(b, compare_with(b, LT, x, 0), compare_with(b, GT, x, -INFINITY));
  return choose(b, is_fraction(b, y), choose(b, has_no_root, constant_like(b, x, NAN), value),
                keeps_sign);
}

// By squaring. A negative exponent gives 0, except for the bases 1 and -1.
static Scalar integer_power(Operands in) {
  Body *b = in.body;
  Scalar power = constant_like(b, in.x, 1), square = in.x;
  for (int bit = 0; bit < type_bits(in.x->type); bit++) {
    Scalar mask = integer(b, in.y->type, (int64_t)(UINT64_C(1) << bit));
    Scalar set = compare_with(b, NE, binary(b, S_AND, in.y, mask), 0);
    if (in.y->opcode != S_CONSTANT || in.y->detail & mask->detail)
      power = choose(b, set, binary(b, S_MUL, power, square), power);
    square = binary(b, S_MUL, square, square);
  }
  if (!dtype_is_signed(in.type))
    return power;
  Scalar size = binary(b, S_MAX, in.x, binary(b, S_SUB, constant_like(b, in.x, 0), in.x));
  Scalar vanishes = both(b, compare_with(b, LT, in.y, 0), compare_with(b, NE, size, 1));
  return choose(b, vanishes, constant_like(b, power, 0), power);
}

static Scalar pow_body(Operands in) {
  Body *b = in.body;
  if (!is_float(in))
    return integer_power(in);
  if (in.y->opcode == S_CONSTANT && real_value(in.y) == 3)
    return rounded(in, binary(b, S_MUL, binary(b, S_MUL, in.x, in.x), in.x));
  return rounded(in, pow_of(b, in.x, in.y));
}

static Value evaluate_pow(const Constants *in) {
  return float_result(in, pow(in->x.real, in->y.real));
}

static bool fold_pow(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0), exponent = operand(op, 1);
  if (is_constant_of(exponent, 2))
    return replace_broadcast(b, op, times(b, x, x), results);
  if (!is_constant_of(exponent, 3))
    return drop_identity(b, op, 1, results);
  DType type = dtype_of(x);
  x = dtype_is_float(type) ? widened(b, x) : x;
  Value cube = times(b, times(b, x, x), x);
  return replace_broadcast(b, op, build_cast(b, cube, type), results);
}

// x^0 is flat in x, and 0^n is flat in n from n = 0 up, where the formulas give NaN.
static void gradient_pow(Pullback *p) {
  Builder *b = p->b;
  Value x = wide_operand(p, 0), n = wide_operand(p, 1);
  Value lower = build_binary(b, OP_POW, x, build_with_scalar(b, OP_SUB, n, 1));
  p->dx[0] = chain_rule(p, dropped_where(b, compared(b, n, "eq", 0), times(b, lower, n)));
  if (p->wanted[1]) {
    Value flat = build_binary(b, OP_AND, compared(b, x, "eq", 0), compared(b, n, "ge", 0));
    Value slope = times(b, wide_result(p), build_unary(b, OP_LOG, x));
    p->dx[1] = chain_rule(p, dropped_where(b, flat, slope));
  }
}

// The coefficients here and in atan2 are minimax fits.
static Scalar erf_of(Body *b, Scalar x) {
  if (x->type == F64)
    return erf_f64(b, x);
  Scalar size = at_most(b, unary(b, S_ABS, x), 4);
  Scalar small = POLYNOMIAL(b, square(b, size), 0.128379166, -0.376126258, 0.112835853,
                            -0.026853816, 0.00518833444, -0.000801024716, 7.85402481e-05);
  Scalar log_erfc =
      POLYNOMIAL(b, binary_with(b, S_SUB, size, 1), -1.84960552, -2.63896682, -0.843118336,
                 -0.0415006904, 0.00989089588, -0.00182616638, 0.000185574893);
  ExpParts erfc = exponential(b, log_erfc);
  Scalar scale = power_of_two(b, erfc.n);
  Scalar large = binary(b, S_SUB, constant_like(b, x, 1), muladd(b, erfc.rest, scale, scale));
  Scalar value = choose(b, compare_with(b, GE, size, 1), large, muladd(b, size, small, size));
  return binary(b, S_COPYSIGN, value, x);
}

static void gradient_erf(Pullback *p) {
  Value x = wide_operand(p, 0);
  Value bell = build_unary(p->b, OP_EXP, build_unary(p->b, OP_NEG, times(p->b, x, x)));
  p->dx[0] = chain_rule(p, build_with_scalar(p->b, OP_MUL, bell, M_2_SQRTPI));
}

// sin(x + quarters * pi / 2). An f32 times 28 bits of 1 / (2 pi) is exact in f64, so whole turns
// drop out of each product without error, however large x is.
static Scalar shifted_sine(Body *b, Scalar x, int quarters) {
  if (x->type == F64)
    return shifted_sine_f64(b, x, quarters);
  static const double pieces[] = {0x28be60dp-28,  0xb939105p-56,  0x4a7f09dp-84, 0x5f47d4dp-112,
                                  0x377036dp-140, 0x8a5664fp-168, 0x10e4107p-196};
  Scalar wide = resize(b, F64, x, true), turns = NULL;
  for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++) {
    Scalar product = binary_with(b, S_MUL, wide, pieces[i]);
    Scalar fraction = binary(b, S_SUB, product, unary(b, S_ROUND, product));
    turns = turns ? binary(b, S_ADD, turns, fraction) : fraction;
  }
  Scalar angle = binary_with(b, S_MUL, turns, 4), whole = unary(b, S_ROUND, angle);
  Scalar r = resize(b, F32, binary_with(b, S_MUL, binary(b, S_SUB, angle, whole), M_PI_2), true);
  Scalar shifted = binary_with(b, S_ADD, resize(b, F32, whole, true), 0x1.8p23 + quarters);
  Scalar quadrant = bits_of(b, shifted), z = square(b, r);

  Scalar sine = muladd(b, binary(b, S_MUL, r, z),
                       POLYNOMIAL(b, z, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880), r);
  Scalar cosine = POLYNOMIAL(b, z, 1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800);
  Scalar value =
      choose(b, compare_with(b, NE, binary_with(b, S_AND, quadrant, 1), 0), cosine, sine);
  return choose(b, compare_with(b, NE, binary_with(b, S_AND, quadrant, 2), 0),
                unary(b, S_NEG, value), value);
}

static Scalar sin_of(Body *b, Scalar x) {
  return choose(b, compare_with(b, EQ, x, 0), x, shifted_sine(b, x, 0));
}

static void gradient_sin(Pullback *p) {
  p->dx[0] = chain_rule(p, build_unary(p->b, OP_COS, wide_operand(p, 0)));
}

static Scalar cos_of(Body *b, Scalar x) {
  return shifted_sine(b, x, 1);
}

static void gradient_cos(Pullback *p) {
  Builder *b = p->b;
  p->dx[0] = chain_rule(p, build_unary(b, OP_NEG, build_unary(b, OP_SIN, wide_operand(p, 0))));
}

// The two share their range reduction, since equal nodes are one node.
static Scalar tan_of(Body *b, Scalar x) {
  return binary(b, S_DIV, sin_of(b, x), cos_of(b, x));
}

static void gradient_tan(Pullback *p) {
  Value y = wide_result(p);
  p->dx[0] = chain_rule(p, build_with_scalar(p->b, OP_ADD, times(p->b, y, y), 1));
}

static Scalar atan2_of(Body *b, Scalar y, Scalar x) {
  Scalar run = unary(b, S_ABS, x), rise = unary(b, S_ABS, y);
  Scalar t = binary(b, S_DIV, binary(b, S_MIN, run, rise), binary(b, S_MAX, run, rise));
  Scalar diagonal = choose(b, compare_with(b, EQ, run, 0), run, constant_like(b, x, 1));
  t = choose(b, compare(b, EQ, run, rise), diagonal, t);
  Scalar z = square(b, t);
  Scalar series = POLYNOMIAL(b, z, -0.33333167, 0.199941372, -0.142142087, 0.106789384,
                             -0.0758057338, 0.0435534771, -0.0165811425, 0.00297457937);
  Scalar angle =
      t->type == F64 ? unit_atan_f64(b, t) : muladd(b, binary(b, S_MUL, t, z), series, t);
  angle = choose(b, compare(b, GT, rise, run), binary(b, S_SUB, constant_like(b, x, M_PI_2), angle),
                 angle);
  angle = choose(b, has_sign_bit(b, x), binary(b, S_SUB, constant_like(b, x, M_PI), angle), angle);
  return binary(b, S_COPYSIGN, angle, y);
}

static Scalar atan2_body(Operands in) {
  return rounded(in, atan2_of(in.body, in.x, in.y));
}

static void gradient_atan2(Pullback *p) {
  Builder *b = p->b;
  Value y = wide_operand(p, 0), x = wide_operand(p, 1);
  Value square = plus(b, times(b, x, x), times(b, y, y));
  Value scale = dropped_where(b, compared(b, square, "eq", 0), scalar_over(b, 1, square));
  p->dx[0] = chain_rule(p, times(b, x, scale));
  p->dx[1] = chain_rule(p, times(b, build_unary(b, OP_NEG, y), scale));
}

const OpInfo math_ops[] = {
    ELEMENTWISE(OP_EXP, TRAIT_NEVER_NEGATIVE, on_floats, 12, .function = exp_of, .c_function = exp,
                .gradient = gradient_exp),
    ELEMENTWISE(OP_EXPM1, 0, on_floats, 14, .function = expm1_of, .c_function = expm1,
                .gradient = gradient_expm1),
    ELEMENTWISE(OP_TANH, TRAIT_UNIT_RANGE, on_floats, 18, .function = tanh_of, .c_function = tanh,
                .gradient = gradient_tanh),
    ELEMENTWISE(OP_SIGMOID, TRAIT_NEVER_NEGATIVE | TRAIT_UNIT_RANGE, on_floats, 16,
                .function = sigmoid_of, .gradient = gradient_sigmoid),
    ELEMENTWISE(OP_LOG, 0, on_floats, 16, .function = log_of, .c_function = log,
                .gradient = gradient_log, .domain = first_is_positive),
    ELEMENTWISE(OP_LOG2, 0, on_floats, 32, .function = log2_of, .c_function = log2,
                .gradient = gradient_log, .domain = first_is_positive),
    ELEMENTWISE(OP_LOG10, 0, on_floats, 32, .function = log10_of, .c_function = log10,
                .gradient = gradient_log, .domain = first_is_positive),
    ELEMENTWISE(OP_LOG1P, 0, on_floats, 22, .function = log1p_of, .c_function = log1p,
                .gradient = gradient_log1p, .domain = first_is_positive),
    ELEMENTWISE(OP_SQRT, 0, on_floats, 4, .function = sqrt_of, .c_function = sqrt,
                .gradient = gradient_sqrt, .domain = first_is_positive),
    ELEMENTWISE(OP_RSQRT, 0, on_floats, 8, .function = rsqrt_of, .c_function = reciprocal_sqrt,
                .gradient = gradient_rsqrt, .domain = first_is_positive),
    ELEMENTWISE(OP_CBRT, 0, on_floats, 60, .function = cbrt_of, .c_function = cbrt,
                .gradient = gradient_cbrt),
    ELEMENTWISE(OP_POW, 0, on_numbers, 60, pow_body, .evaluate = evaluate_pow, .fold = fold_pow,
                .gradient = gradient_pow, .domain = first_is_positive),
    ELEMENTWISE(OP_ERF, TRAIT_UNIT_RANGE, on_floats, 22, .function = erf_of, .c_function = erf,
                .gradient = gradient_erf),
    ELEMENTWISE(OP_SIN, TRAIT_UNIT_RANGE, on_floats, 60, .function = sin_of, .c_function = sin,
                .gradient = gradient_sin),
    ELEMENTWISE(OP_COS, TRAIT_UNIT_RANGE, on_floats, 60, .function = cos_of, .c_function = cos,
                .gradient = gradient_cos),
    ELEMENTWISE(OP_TAN, 0, on_floats, 70, .function = tan_of, .c_function = tan,
                .gradient = gradient_tan),
    ELEMENTWISE(OP_ATAN2, 0, on_floats, 22, atan2_body, .gradient = gradient_atan2),
    {0},
};
