#include "lib/kernel/functions.h"

#include "lib/ir/builder.h"

#include <math.h>

// ln 2 in two pieces. The first has 9 bits, so its multiples are exact.
static const double LN2_HIGH = 0.693359375, LN2_LOW = M_LN2 - 0.693359375;

// Coefficients come lowest power first.
static Scalar horner(Body *b, Scalar x, const double *coefficients, int count) {
  Scalar sum = like(b, x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--)
    sum = muladd(b, sum, x, like(b, x, coefficients[i]));
  return sum;
}
#define POLYNOMIAL(b, x, ...) horner(b, x, COUNTED(double, __VA_ARGS__))

static Scalar square(Body *b, Scalar x) {
  return binary(b, S_MUL, x, x);
}

static Scalar bits_of(Body *b, Scalar x) {
  return convert(b, S_BITCAST, I32, x);
}

static Scalar has_sign_bit(Body *b, Scalar x) {
  return compare_with(b, LT, bits_of(b, x), 0);
}

// These keep NaN.
static Scalar at_most(Body *b, Scalar x, double limit) {
  return choose(b, compare_with(b, GT, x, limit), like(b, x, limit), x);
}

static Scalar at_least(Body *b, Scalar x, double limit) {
  return choose(b, compare_with(b, LT, x, limit), like(b, x, limit), x);
}

static Scalar power_of_two(Body *b, Scalar n) {
  return convert(b, S_BITCAST, F32, with(b, S_SHL, with(b, S_ADD, n, 127), 23));
}

// exp(x) = 2^n (1 + rest)
typedef struct {
  Scalar n, rest;
} Exponential;

static Exponential exponential(Body *b, Scalar x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
  Scalar shifted = muladd(b, x, like(b, x, M_LOG2E), like(b, x, 0x1.8p23));
  Scalar n = with(b, S_SUB, shifted, 0x1.8p23);
  Scalar r = muladd(b, n, like(b, x, -LN2_LOW), muladd(b, n, like(b, x, -LN2_HIGH), x));
  Scalar series = POLYNOMIAL(b, r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040);
  return (Exponential){with(b, S_SUB, bits_of(b, shifted), 0x4b400000),
                       muladd(b, square(b, r), series, r)};
}

Scalar exp_f32(Body *b, Scalar x) {
  // Below the limit the result is 0. Computing that by underflow is slow on some processors.
  Scalar vanishes = compare_with(b, LT, x, -104);
  Exponential e = exponential(b, at_most(b, choose(b, vanishes, like(b, x, 0), x), 89));
  // Two steps reach subnormal numbers and infinity.
  Scalar half = with(b, S_ASHR, e.n, 1), scale = power_of_two(b, half);
  Scalar value = binary(b, S_MUL, muladd(b, e.rest, scale, scale),
                        power_of_two(b, binary(b, S_SUB, e.n, half)));
  return choose(b, vanishes, like(b, x, 0), value);
}

// For x from -20 to 89. It computes half of the result, which cannot overflow early.
static Scalar bounded_expm1(Body *b, Scalar x) {
  Exponential e = exponential(b, x);
  Scalar scale = power_of_two(b, with(b, S_SUB, e.n, 1));
  Scalar half = muladd(b, scale, e.rest, with(b, S_SUB, scale, 0.5));
  return choose(b, compare_with(b, EQ, e.n, 0), e.rest, binary(b, S_ADD, half, half));
}

Scalar expm1_f32(Body *b, Scalar x) {
  return binary(b, S_COPYSIGN, bounded_expm1(b, at_most(b, at_least(b, x, -20), 89)), x);
}

Scalar tanh_f32(Body *b, Scalar x) {
  Scalar e = bounded_expm1(b, with(b, S_MUL, at_most(b, unary(b, S_ABS, x), 10), 2));
  return binary(b, S_COPYSIGN, binary(b, S_DIV, e, with(b, S_ADD, e, 2)), x);
}

Scalar sigmoid_f32(Body *b, Scalar x) {
  Scalar e = exp_f32(b, unary(b, S_NEG, unary(b, S_ABS, x)));
  return binary(b, S_DIV, choose(b, compare_with(b, GE, x, 0), like(b, x, 1), e),
                with(b, S_ADD, e, 1));
}

// The logarithm of an f32, computed in `type`. With x = 2^k (1 + f) and s = f / (2 + f), it is
// k ln 2 + 2 atanh(s).
static Scalar logarithm(Body *b, Scalar x, ScalarType type) {
  static const double series[] = {2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13};
  const double root_half_bits = 0x3f3504f3;
  Scalar tiny = compare_with(b, LT, x, 0x1p-126);
  Scalar bits = bits_of(b, choose(b, tiny, with(b, S_MUL, x, 0x1p24), x));
  bits = with(b, S_SUB, bits, root_half_bits);
  Scalar k = with(b, S_ASHR, bits, 23);
  k = convert(b, S_TO_FLOAT, type, choose(b, tiny, with(b, S_SUB, k, 24), k));
  Scalar m =
      convert(b, S_BITCAST, F32, with(b, S_ADD, with(b, S_AND, bits, 0x7fffff), root_half_bits));
  Scalar f = resize(b, type, with(b, S_SUB, m, 1), true);
  Scalar s = binary(b, S_DIV, f, with(b, S_ADD, f, 2)), z = square(b, s);
  Scalar tail = muladd(b, z, horner(b, z, series, type == F64 ? 6 : 4), unary(b, S_NEG, f));
  Scalar value = binary(b, S_ADD, muladd(b, s, tail, with(b, S_MUL, k, LN2_LOW)), f);
  value = muladd(b, k, like(b, k, LN2_HIGH), value);

  value = choose(b, compare_with(b, EQ, x, INFINITY), like(b, k, INFINITY), value);
  value = choose(b, compare_with(b, EQ, x, 0), like(b, k, -INFINITY), value);
  return choose(b, compare_with(b, GE, x, 0), value, like(b, k, NAN));
}

Scalar log_f32(Body *b, Scalar x) {
  return logarithm(b, x, F32);
}

// The quotient makes up for what 1 + x rounds away.
Scalar log1p_f32(Body *b, Scalar x) {
  Scalar sum = with(b, S_ADD, x, 1);
  Scalar value = binary(b, S_MUL, log_f32(b, sum), binary(b, S_DIV, x, with(b, S_SUB, sum, 1)));
  Scalar exact = binary(b, S_OR, compare_with(b, EQ, sum, 1), compare_with(b, EQ, x, INFINITY));
  return choose(b, exact, x, value);
}

Scalar log2_f32(Body *b, Scalar x) {
  return resize(b, F32, with(b, S_MUL, logarithm(b, x, F64), M_LOG2E), true);
}

Scalar log10_f32(Body *b, Scalar x) {
  return resize(b, F32, with(b, S_MUL, logarithm(b, x, F64), M_LOG10E), true);
}

// |x| to an f64 power, as 2^n exp(r) with a whole n and a small r. Only the result is rounded to
// f32.
static Scalar magnitude_power(Body *b, Scalar x, Scalar y) {
  Scalar t = binary(b, S_MUL, y, logarithm(b, unary(b, S_ABS, x), F64));
  t = at_most(b, at_least(b, t, -200), 200);
  // Adding 1.5 * 2^52 rounds to an integer, and leaves that integer in the low bits.
  Scalar shifted = muladd(b, t, like(b, t, M_LOG2E), like(b, t, 0x1.8p52));
  Scalar r = muladd(b, with(b, S_SUB, shifted, 0x1.8p52), like(b, t, -M_LN2), t);
  Scalar series =
      POLYNOMIAL(b, r, 1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320);
  Scalar exponent = with(b, S_ADD, convert(b, S_BITCAST, I64, shifted), 1023);
  Scalar scale = convert(b, S_BITCAST, F64, with(b, S_SHL, exponent, 52));
  return resize(b, F32, binary(b, S_MUL, series, scale), true);
}

Scalar cbrt_f32(Body *b, Scalar x) {
  return binary(b, S_COPYSIGN, magnitude_power(b, x, real(b, F64, 1. / 3)), x);
}

static Scalar is_fraction(Body *b, Scalar x) {
  return compare(b, NE, unary(b, S_FLOOR, x), x);
}

Scalar pow_f32(Body *b, Scalar x, Scalar y) {
  Scalar is_one =
      binary(b, S_OR, compare_with(b, EQ, y, 0), compare_with(b, EQ, unary(b, S_ABS, x), 1));
  Scalar value = choose(b, is_one, like(b, x, 1), magnitude_power(b, x, resize(b, F64, y, true)));
  Scalar keeps_sign =
      choose(b, is_fraction(b, with(b, S_MUL, y, 0.5)), binary(b, S_COPYSIGN, value, x), value);
  Scalar has_no_root = both(b, compare_with(b, LT, x, 0), compare_with(b, GT, x, -INFINITY));
  return choose(b, is_fraction(b, y), choose(b, has_no_root, like(b, x, NAN), value), keeps_sign);
}

// The coefficients here and in atan2 are minimax fits.
Scalar erf_f32(Body *b, Scalar x) {
  Scalar size = at_most(b, unary(b, S_ABS, x), 4);
  Scalar small = POLYNOMIAL(b, square(b, size), 0.128379166, -0.376126258, 0.112835853,
                            -0.026853816, 0.00518833444, -0.000801024716, 7.85402481e-05);
  Scalar log_erfc = POLYNOMIAL(b, with(b, S_SUB, size, 1), -1.84960552, -2.63896682, -0.843118336,
                               -0.0415006904, 0.00989089588, -0.00182616638, 0.000185574893);
  Exponential erfc = exponential(b, log_erfc);
  Scalar scale = power_of_two(b, erfc.n);
  Scalar large = binary(b, S_SUB, like(b, x, 1), muladd(b, erfc.rest, scale, scale));
  Scalar value = choose(b, compare_with(b, GE, size, 1), large, muladd(b, size, small, size));
  return binary(b, S_COPYSIGN, value, x);
}

// sin(x + quarters * pi / 2). An f32 times 28 bits of 1 / (2 pi) is exact in f64, so whole turns
// drop out of each product without error, however large x is.
static Scalar shifted_sine(Body *b, Scalar x, int quarters) {
  static const double pieces[] = {0x28be60dp-28,  0xb939105p-56,  0x4a7f09dp-84, 0x5f47d4dp-112,
                                  0x377036dp-140, 0x8a5664fp-168, 0x10e4107p-196};
  Scalar wide = resize(b, F64, x, true), turns = NULL;
  for (size_t i = 0; i < G_N_ELEMENTS(pieces); i++) {
    Scalar product = with(b, S_MUL, wide, pieces[i]);
    Scalar fraction = binary(b, S_SUB, product, unary(b, S_ROUND, product));
    turns = turns ? binary(b, S_ADD, turns, fraction) : fraction;
  }
  Scalar angle = with(b, S_MUL, turns, 4), whole = unary(b, S_ROUND, angle);
  Scalar r = resize(b, F32, with(b, S_MUL, binary(b, S_SUB, angle, whole), M_PI_2), true);
  Scalar shifted = with(b, S_ADD, resize(b, F32, whole, true), 0x1.8p23 + quarters);
  Scalar quadrant = bits_of(b, shifted), z = square(b, r);

  Scalar sine = muladd(b, binary(b, S_MUL, r, z),
                       POLYNOMIAL(b, z, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880), r);
  Scalar cosine = POLYNOMIAL(b, z, 1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800);
  Scalar value = choose(b, compare_with(b, NE, with(b, S_AND, quadrant, 1), 0), cosine, sine);
  return choose(b, compare_with(b, NE, with(b, S_AND, quadrant, 2), 0), unary(b, S_NEG, value),
                value);
}

Scalar sin_f32(Body *b, Scalar x) {
  return choose(b, compare_with(b, EQ, x, 0), x, shifted_sine(b, x, 0));
}

Scalar cos_f32(Body *b, Scalar x) {
  return shifted_sine(b, x, 1);
}

Scalar atan2_f32(Body *b, Scalar y, Scalar x) {
  Scalar run = unary(b, S_ABS, x), rise = unary(b, S_ABS, y);
  Scalar t = binary(b, S_DIV, binary(b, S_MIN, run, rise), binary(b, S_MAX, run, rise));
  Scalar diagonal = choose(b, compare_with(b, EQ, run, 0), run, like(b, x, 1));
  t = choose(b, compare(b, EQ, run, rise), diagonal, t);
  Scalar z = square(b, t);
  Scalar series = POLYNOMIAL(b, z, -0.33333167, 0.199941372, -0.142142087, 0.106789384,
                             -0.0758057338, 0.0435534771, -0.0165811425, 0.00297457937);
  Scalar angle = muladd(b, binary(b, S_MUL, t, z), series, t);
  angle = choose(b, compare(b, GT, rise, run), binary(b, S_SUB, like(b, x, M_PI_2), angle), angle);
  angle = choose(b, has_sign_bit(b, x), binary(b, S_SUB, like(b, x, M_PI), angle), angle);
  return binary(b, S_COPYSIGN, angle, y);
}

// Long division in f64 by 28 bits a step, each of which is exact. Ten steps span all exponents.
Scalar fmod_f32(Body *b, Scalar x, Scalar y) {
  Scalar run = unary(b, S_ABS, x), period = unary(b, S_ABS, y);
  Scalar rest = resize(b, F64, run, true);
  for (int step = 9; step >= 0; step--) {
    Scalar unit = with(b, S_MUL, resize(b, F64, period, true), ldexp(1, 28 * step));
    Scalar times = unary(b, S_FLOOR, binary(b, S_DIV, rest, unit));
    rest = binary(b, S_SUB, rest, binary(b, S_MUL, times, unit));
  }
  Scalar value = binary(b, S_COPYSIGN, resize(b, F32, rest, true), x);
  return choose(b, compare(b, LT, run, period), x, value);
}
