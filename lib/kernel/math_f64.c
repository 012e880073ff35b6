#include "lib/kernel/math_f64.h"

#include <math.h>

Scalar horner(Body *b, Scalar x, const double *coefficients, int count) {
  Scalar sum = constant_like(b, x, coefficients[count - 1]);
  for (int i = count - 2; i >= 0; i--)
    sum = muladd(b, sum, x, constant_like(b, x, coefficients[i]));
  return sum;
}

Scalar at_most(Body *b, Scalar x, double limit) {
  return choose(b, compare_with(b, GT, x, limit), constant_like(b, x, limit), x);
}

Scalar at_least(Body *b, Scalar x, double limit) {
  return choose(b, compare_with(b, LT, x, limit), constant_like(b, x, limit), x);
}

static Scalar number(Body *b, double value) {
  return real(b, F64, value);
}
static Scalar add(Body *b, Scalar x, Scalar y) {
  return binary(b, S_ADD, x, y);
}
static Scalar sub(Body *b, Scalar x, Scalar y) {
  return binary(b, S_SUB, x, y);
}
static Scalar mul(Body *b, Scalar x, Scalar y) {
  return binary(b, S_MUL, x, y);
}

// x y + z, rounded once.
static Scalar fused(Body *b, Scalar x, Scalar y, Scalar z) {
  return make_node(b, (ScalarNode){{x, y, z}, .opcode = S_FMA, .type = F64});
}

// The sum of x^i / (first + step i)!, for i below `count`.
static Scalar factorial_series(Body *b, Scalar x, int first, int step, int count) {
  Scalar sum = NULL;
  for (int i = count - 1; i >= 0; i--) {
    double factorial = 1;
    for (int k = 2; k <= first + step * i; k++)
      factorial *= k;
    sum = sum ? muladd(b, sum, x, number(b, 1 / factorial)) : number(b, 1 / factorial);
  }
  return sum;
}

// The sum of x^i / (first + 2 i), for i below `count`.
static Scalar odd_series(Body *b, Scalar x, int first, int count) {
  Scalar sum = number(b, 1.0 / (first + 2 * (count - 1)));
  for (int i = count - 2; i >= 0; i--)
    sum = muladd(b, sum, x, number(b, 1.0 / (first + 2 * i)));
  return sum;
}

// Adding this to a whole number leaves that number in the low bits.
static const double TO_LOW_BITS = 0x1.8p52;

static Scalar low_bits(Body *b, Scalar whole, int offset) {
  return convert(b, S_BITCAST, I64, binary_with(b, S_ADD, whole, TO_LOW_BITS + offset));
}

static Scalar power_of_two(Body *b, Scalar whole) {
  return convert(b, S_BITCAST, F64, binary_with(b, S_SHL, low_bits(b, whole, 1023), 52));
}

// ---- Double-double arithmetic: about 106 bits, as an unevaluated sum

typedef struct {
  Scalar high, low;
} DoubleDouble;

static DoubleDouble long_number(Body *b, double high, double low) {
  return (DoubleDouble){number(b, high), number(b, low)};
}

static DoubleDouble lengthened(Body *b, Scalar x) {
  return (DoubleDouble){x, number(b, 0)};
}

static DoubleDouble exact_sum(Body *b, Scalar x, Scalar y) {
  Scalar sum = add(b, x, y), of_y = sub(b, sum, x);
  return (DoubleDouble){sum, add(b, sub(b, x, sub(b, sum, of_y)), sub(b, y, of_y))};
}

static DoubleDouble exact_product(Body *b, Scalar x, Scalar y) {
  Scalar product = mul(b, x, y);
  return (DoubleDouble){product, fused(b, x, y, unary(b, S_NEG, product))};
}

static DoubleDouble long_add(Body *b, DoubleDouble x, DoubleDouble y) {
  DoubleDouble sum = exact_sum(b, x.high, y.high);
  return (DoubleDouble){sum.high, add(b, sum.low, add(b, x.low, y.low))};
}

static DoubleDouble long_mul(Body *b, DoubleDouble x, DoubleDouble y) {
  DoubleDouble product = exact_product(b, x.high, y.high);
  return (DoubleDouble){product.high,
                        muladd(b, x.high, y.low, muladd(b, x.low, y.high, product.low))};
}

// Beside an infinite high part, the low one is NaN.
static Scalar shortened(Body *b, DoubleDouble x) {
  return choose(b, compare(b, NE, x.low, x.low), x.high, add(b, x.high, x.low));
}

// ---- Exponentials and logarithms

static const double LN2_REST = 0x1.abc9e3b39803fp-56; // what M_LN2 lacks

// exp(x) = 2^n (1 + rest)
typedef struct {
  Scalar n;
  DoubleDouble rest;
} ReducedExp;

static ReducedExp reduced_exp(Body *b, DoubleDouble x) {
  Scalar n = unary(b, S_ROUND, binary_with(b, S_MUL, x.high, M_LOG2E));
  DoubleDouble r = exact_sum(b, fused(b, n, number(b, -M_LN2), x.high),
                             muladd(b, n, number(b, -LN2_REST), x.low));
  Scalar series = factorial_series(b, r.high, 2, 1, 13);
  return (ReducedExp){
      n, {r.high, muladd(b, mul(b, r.high, r.high), series, muladd(b, r.low, r.high, r.low))}};
}

static Scalar long_exp(Body *b, DoubleDouble x) {
  // Below the limit the result is 0. Computing that by underflow is slow on some processors.
  Scalar zero = number(b, 0), vanishes = compare_with(b, LT, x.high, -746);
  x.low = choose(b, compare_with(b, LT, unary(b, S_ABS, x.high), 746), x.low, zero);
  x.high = at_most(b, choose(b, vanishes, zero, x.high), 711);
  ReducedExp e = reduced_exp(b, x);
  DoubleDouble value = long_add(b, long_number(b, 1, 0), e.rest);
  // Two steps reach subnormal numbers and infinity.
  Scalar half = unary(b, S_FLOOR, binary_with(b, S_MUL, e.n, 0.5));
  Scalar scaled = mul(b, add(b, value.high, value.low), power_of_two(b, half));
  return choose(b, vanishes, zero, mul(b, scaled, power_of_two(b, sub(b, e.n, half))));
}

Scalar exp_f64(Body *b, Scalar x) {
  return long_exp(b, lengthened(b, x));
}

// It computes half of the result, which cannot overflow early.
Scalar expm1_f64(Body *b, Scalar x) {
  ReducedExp e = reduced_exp(b, lengthened(b, at_most(b, at_least(b, x, -40), 710)));
  Scalar rest = add(b, e.rest.high, e.rest.low),
         scale = power_of_two(b, binary_with(b, S_SUB, e.n, 1));
  Scalar half = muladd(b, scale, rest, binary_with(b, S_SUB, scale, 0.5));
  return binary(b, S_COPYSIGN, choose(b, compare_with(b, EQ, e.n, 0), rest, add(b, half, half)), x);
}

// With x = 2^k (1 + f) and s = f / (2 + f), the logarithm is k ln 2 + 2 atanh(s). pow multiplies
// its error by up to 745, so the first terms of the series are double-doubles.
static DoubleDouble long_log(Body *b, Scalar x) {
  Scalar root_half = integer(b, I64, 0x3fe6a09e667f3bcd), tiny = compare_with(b, LT, x, 0x1p-1022);
  Scalar bits = convert(b, S_BITCAST, I64, choose(b, tiny, binary_with(b, S_MUL, x, 0x1p54), x));
  bits = sub(b, bits, root_half);
  Scalar k = convert(b, S_TO_FLOAT, F64, resize(b, I32, binary_with(b, S_ASHR, bits, 52), true));
  k = choose(b, tiny, binary_with(b, S_SUB, k, 54), k);
  Scalar m = convert(b, S_BITCAST, F64, add(b, binary_with(b, S_AND, bits, 0x1p52 - 1), root_half));
  Scalar f = binary_with(b, S_SUB, m, 1);
  DoubleDouble divisor = exact_sum(b, number(b, 2), f), s = {binary(b, S_DIV, f, divisor.high)};
  Scalar negated = unary(b, S_NEG, s.high);
  s.low = binary(b, S_DIV, muladd(b, negated, divisor.low, fused(b, negated, divisor.high, f)),
                 divisor.high);
  DoubleDouble z = long_mul(b, s, s);
  DoubleDouble series = long_add(b, long_number(b, 0x1.5555555555555p-2, 0x1.5555555555555p-56),
                                 lengthened(b, mul(b, z.high, odd_series(b, z.high, 5, 11))));
  DoubleDouble half = long_add(b, s, long_mul(b, long_mul(b, s, z), series));
  DoubleDouble value =
      long_add(b, long_mul(b, lengthened(b, k), long_number(b, M_LN2, LN2_REST)),
               (DoubleDouble){add(b, half.high, half.high), add(b, half.low, half.low)});

  value.high = choose(b, compare_with(b, EQ, x, INFINITY), x, value.high);
  value.high = choose(b, compare_with(b, EQ, x, 0), number(b, -INFINITY), value.high);
  value.high = choose(b, compare_with(b, GE, x, 0), value.high, number(b, NAN));
  return value;
}

Scalar log_f64(Body *b, Scalar x) {
  return shortened(b, long_log(b, x));
}

Scalar log2_f64(Body *b, Scalar x) {
  return shortened(
      b, long_mul(b, long_log(b, x), long_number(b, 0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56)));
}

Scalar log10_f64(Body *b, Scalar x) {
  return shortened(
      b, long_mul(b, long_log(b, x), long_number(b, 0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57)));
}

static Scalar long_power(Body *b, Scalar x, DoubleDouble y) {
  return long_exp(b, long_mul(b, long_log(b, unary(b, S_ABS, x)), y));
}

Scalar magnitude_power_f64(Body *b, Scalar x, Scalar y) {
  return long_power(b, x, lengthened(b, y));
}

Scalar cbrt_f64(Body *b, Scalar x) {
  return binary(b, S_COPYSIGN,
                long_power(b, x, long_number(b, 0x1.5555555555555p-2, 0x1.5555555555555p-56)), x);
}

const double erfc_fit[ERFC_TERMS] = {
    0.27399891525012277,     -0.2441371822702205,     0.19330217556630935,
    -0.1352134578283092,     0.08271289696949771,     -0.04350273430996612,
    0.019095378727484666,    -0.006592513335385047,   0.0015280139115754685,
    -7.023971361501035e-05,  -0.00011376315092332924, 4.420319058972304e-05,
    -9.088990371824698e-07,  -4.715182411689013e-06,  1.1739661185298414e-06,
    3.560014988861977e-07,   -2.1235538711122903e-07, -1.8922134220079663e-08,
    3.216803786700566e-08,   4.2498300639695033e-10,  -4.774631892716219e-09,
    -2.2897078565138231e-10, 5.670280790320471e-10,   1.2013590309500467e-10};

Scalar erf_f64(Body *b, Scalar x) {
  enum { TERMS = 19 }; // of Taylor's series, which serves below 1
  double taylor[TERMS], term = M_2_SQRTPI;
  for (int n = 0; n < TERMS; n++) {
    taylor[n] = term / (2 * n + 1);
    term /= -(n + 1);
  }
  Scalar size = at_most(b, unary(b, S_ABS, x), 6), z = mul(b, size, size);
  Scalar u = binary(b, S_DIV, number(b, 4), binary_with(b, S_ADD, size, 4));
  Scalar fit = horner(b, muladd(b, u, number(b, -2), number(b, 1)), erfc_fit, ERFC_TERMS);
  Scalar large = sub(b, number(b, 1), mul(b, mul(b, fit, u), exp_f64(b, unary(b, S_NEG, z))));
  Scalar small = mul(b, size, horner(b, z, taylor, TERMS));
  return binary(b, S_COPYSIGN, choose(b, compare_with(b, GE, size, 1), large, small), x);
}

// ---- Trigonometry

// Payne and Hanek's reduction: x / (2 pi) = whole turns + *quarters / 4 + the result. The leading
// bits of 1 / (2 pi) give only whole turns when x is large, so x chooses five pieces of 48 bits.
static DoubleDouble fraction_of_turn(Body *b, Scalar x, Scalar *quarters) {
  static const double pieces[] = {
      0x28be60db9391, 0x054a7f09d5f4, 0x7d4d377036d8, 0xa5664f10e410, 0x7f9458eaf7ae,
      0xf1586dc91b8e, 0x909374b80192, 0x4bba82746487, 0x3f877ac72c4a, 0x69cfba208d7d,
      0x4baed1213a67, 0x1c09ad17df90, 0x4e64758e60d4, 0xce7d272117e2, 0xef7e4a0ec7fe,
      0x25fff7816603, 0xfbcbc462d682, 0x9b47db4d9fb3, 0xc9f2c26dd3d1, 0x8fd9a797fa8b,
      0x5d49eeb1faf9, 0x7c5ecf41ce7d, 0xe294a4ba9afe, 0xd7ec47e35742, 0x1580cc11bf1e};
  enum { TAKEN = 5, BITS = 48 };
  Scalar taken[TAKEN], scale = number(b, 1), size = unary(b, S_ABS, x);
  for (int skipped = 0; skipped + TAKEN <= (int)G_N_ELEMENTS(pieces); skipped++) {
    Scalar skips = skipped ? compare_with(b, GE, size, ldexp(1, 52 + BITS * skipped)) : NULL;
    scale = choose(b, skips, number(b, ldexp(1, -BITS * skipped)), scale);
    for (int i = 0; i < TAKEN; i++)
      taken[i] = choose(b, skips, number(b, ldexp(pieces[skipped + i], -BITS * (i + 1))),
                        skips ? taken[i] : NULL);
  }
  DoubleDouble sum = long_number(b, 0, 0);
  *quarters = number(b, 0);
  for (int i = 0; i < TAKEN; i++) {
    DoubleDouble product = exact_product(b, mul(b, x, scale), taken[i]);
    Scalar terms[] = {product.high, product.low};
    for (int j = 0; j < 2; j++)
      sum = long_add(b, sum, lengthened(b, sub(b, terms[j], unary(b, S_ROUND, terms[j]))));
    // Taking the quarters out at once keeps the sum small, and its low bits with it.
    Scalar whole = unary(b, S_ROUND, binary_with(b, S_MUL, sum.high, 4));
    *quarters = add(b, *quarters, whole);
    sum = exact_sum(b, muladd(b, whole, number(b, -0.25), sum.high), sum.low);
  }
  return sum;
}

Scalar shifted_sine_f64(Body *b, Scalar x, int quarters) {
  Scalar whole;
  DoubleDouble turn = fraction_of_turn(b, x, &whole);
  Scalar r =
      shortened(b, long_mul(b, turn, long_number(b, 0x1.921fb54442d18p+2, 0x1.1a62633145c07p-52)));
  r = choose(b, compare_with(b, LT, unary(b, S_ABS, x), 0.75), x, r);
  Scalar quadrant = low_bits(b, whole, quarters), z = unary(b, S_NEG, mul(b, r, r));
  Scalar sine = muladd(b, mul(b, r, z), factorial_series(b, z, 3, 2, 8), r);
  Scalar value = choose(b, compare_with(b, NE, binary_with(b, S_AND, quadrant, 1), 0),
                        factorial_series(b, z, 0, 2, 10), sine);
  return choose(b, compare_with(b, NE, binary_with(b, S_AND, quadrant, 2), 0),
                unary(b, S_NEG, value), value);
}

// Above tan(pi / 8), it is pi / 4 + atan((t - 1) / (t + 1)).
Scalar unit_atan_f64(Body *b, Scalar t) {
  Scalar turns = compare_with(b, GT, t, M_SQRT2 - 1);
  t = choose(b, turns, binary(b, S_DIV, binary_with(b, S_SUB, t, 1), binary_with(b, S_ADD, t, 1)),
             t);
  Scalar z = unary(b, S_NEG, mul(b, t, t)),
         angle = muladd(b, mul(b, t, z), odd_series(b, z, 3, 21), t);
  return choose(b, turns, binary_with(b, S_ADD, angle, M_PI_4), angle);
}

// Long division by 50 bits a step, each of which is exact. The steps span all exponents.
Scalar fmod_f64(Body *b, Scalar x, Scalar y) {
  enum { STEPS = 42 };
  Scalar units[STEPS] = {unary(b, S_ABS, y)}, run = unary(b, S_ABS, x), rest = run;
  for (int i = 1; i < STEPS; i++)
    units[i] = choose(b, compare_with(b, LT, units[i - 1], 0x1p974),
                      binary_with(b, S_MUL, units[i - 1], 0x1p50), units[i - 1]);
  for (int i = STEPS - 1; i >= 0; i--)
    rest = fused(b, unary(b, S_NEG, unary(b, S_ROUND, binary(b, S_DIV, rest, units[i]))), units[i],
                 rest);
  rest = choose(b, compare_with(b, LT, rest, 0), add(b, rest, units[0]), rest);
  return choose(b, compare(b, LT, run, units[0]), x, binary(b, S_COPYSIGN, rest, x));
}
