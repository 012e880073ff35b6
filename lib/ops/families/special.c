// Special functions. Each expands to a formula of basic ops on f32 or f64, which every engine runs.
// The formulas choose between branches and take absolute values, so their own derivatives would be
// wrong where the branches meet. The ops therefore stay whole until their gradients are built.
#include "lib/kernel/math_f64.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/families/families.h"

#include <math.h>

// Each function has its operand in `x`.
#define ADD(x, y) build_binary(b, OP_ADD, x, y)
#define SUB(x, y) build_binary(b, OP_SUB, x, y)
#define MUL(x, y) build_binary(b, OP_MUL, x, y)
#define DIV(x, y) build_binary(b, OP_DIV, x, y)
#define CALL(kind, x) build_unary(b, kind, x)
#define NUMBER(number) build_scalar(b, dtype_of(x), number)
#define IS(y, predicate, number) build_compare(b, predicate, y, NUMBER(number))
#define WHERE(condition, x, y) build_where(b, condition, x, y)
#define POLYNOMIAL(x, ...) polynomial(b, x, COUNTED(double, __VA_ARGS__))
#define SERIES(x, f32_terms, ...) series_of(b, x, f32_terms, COUNTED(double, __VA_ARGS__))

// Past this, x * x + 1 is x * x.
static const double large = 1e8;

// The coefficients start with the highest power's.
static Value polynomial(Builder *b, Value x, const double *coefficients, int count) {
  Value sum = NUMBER(coefficients[0]);
  for (int i = 1; i < count; i++)
    sum = build_with_scalar(b, OP_ADD, MUL(sum, x), coefficients[i]);
  return sum;
}

static bool is_f64(Value x) {
  return dtype_of(x) == SHARDC_F64;
}

// A polynomial of which f32 needs only the lowest powers.
static Value series_of(Builder *b, Value x, int f32_terms, const double *coefficients, int count) {
  int skipped = is_f64(x) ? 0 : count - f32_terms;
  return polynomial(b, x, coefficients + skipped, count - skipped);
}

static Value is_infinite(Builder *b, Value x) {
  return IS(CALL(OP_ABS, x), "eq", INFINITY);
}

// ---- Inverse trigonometric and hyperbolic functions

static Value arctangent(Builder *b, Value x) {
  return build_binary(b, OP_ATAN2, x, NUMBER(1));
}

// 1 - x^2, without the cancellation near 1.
static Value one_minus_square(Builder *b, Value x) {
  return MUL(SUB(NUMBER(1), x), ADD(NUMBER(1), x));
}

static Value arcsine(Builder *b, Value x) {
  return build_binary(b, OP_ATAN2, x, CALL(OP_SQRT, one_minus_square(b, x)));
}

static Value arccosine(Builder *b, Value x) {
  return build_binary(b, OP_ATAN2, CALL(OP_SQRT, one_minus_square(b, x)), x);
}

// exp(size) / 2, which is finite a little further than exp(size).
static Value half_exp(Builder *b, Value x) {
  Value root = CALL(OP_EXP, MUL(x, NUMBER(0.5)));
  return MUL(MUL(root, NUMBER(0.5)), root);
}

static Value hyperbolic_cosine(Builder *b, Value x) {
  Value half = half_exp(b, CALL(OP_ABS, x));
  return ADD(half, DIV(NUMBER(0.25), half));
}

static Value hyperbolic_sine(Builder *b, Value x) {
  Value size = CALL(OP_ABS, x), grown = CALL(OP_EXPM1, size);
  Value near = MUL(ADD(grown, DIV(grown, ADD(grown, NUMBER(1)))), NUMBER(0.5));
  return MUL(CALL(OP_SIGN, x), WHERE(IS(size, "lt", 20), near, half_exp(b, size)));
}

static Value log_of_twice(Builder *b, Value x) {
  return ADD(CALL(OP_LOG, x), NUMBER(M_LN2));
}

static Value inverse_hyperbolic_sine(Builder *b, Value x) {
  Value size = CALL(OP_ABS, x), square = MUL(size, size);
  Value excess = DIV(square, ADD(CALL(OP_SQRT, ADD(square, NUMBER(1))), NUMBER(1)));
  Value near = CALL(OP_LOG1P, ADD(size, excess));
  return MUL(CALL(OP_SIGN, x), WHERE(IS(size, "lt", large), near, log_of_twice(b, size)));
}

static Value inverse_hyperbolic_cosine(Builder *b, Value x) {
  Value excess = SUB(x, NUMBER(1));
  Value root = MUL(CALL(OP_SQRT, excess), CALL(OP_SQRT, ADD(x, NUMBER(1))));
  return WHERE(IS(x, "lt", large), CALL(OP_LOG1P, ADD(excess, root)), log_of_twice(b, x));
}

static Value inverse_hyperbolic_tangent(Builder *b, Value x) {
  return MUL(SUB(CALL(OP_LOG1P, x), CALL(OP_LOG1P, CALL(OP_NEG, x))), NUMBER(0.5));
}

// ---- The error function's relatives

// exp(x^2) erfc(x), for x from 0 to 28.
static Value scaled_erfc_f64(Builder *b, Value x) {
  Value sum = ADD(x, NUMBER(4)), t = DIV(SUB(x, NUMBER(4)), sum),
        fit = NUMBER(erfc_fit[ERFC_TERMS - 1]);
  for (int i = ERFC_TERMS - 2; i >= 0; i--)
    fit = ADD(MUL(fit, t), NUMBER(erfc_fit[i]));
  return DIV(MUL(fit, NUMBER(4)), sum);
}

static Value erfc_f64(Builder *b, Value x) {
  Value size = build_binary(b, OP_MIN, CALL(OP_ABS, x), NUMBER(28)), square = MUL(size, size);
  Value lost = build_fma(b, size, size, CALL(OP_NEG, square)); // which exp would magnify
  Value tail =
      MUL(MUL(scaled_erfc_f64(b, size), SUB(NUMBER(1), lost)), CALL(OP_EXP, CALL(OP_NEG, square)));
  return WHERE(IS(x, "lt", 0), SUB(NUMBER(2), tail), tail);
}

// Newton's method from the f32 estimate: on erf near 0, and on log(erfc) in the tails. Past the
// range of f32 the estimate fails, and sqrt(w - 1.5) stands in.
static Value refined_erf_inverse(Builder *b, Value x, Value w, Value estimate) {
  Value size = CALL(OP_ABS, x), log_rest = CALL(OP_LOG, SUB(NUMBER(1), size));
  Value y = WHERE(IS(w, "lt", 16), CALL(OP_ABS, estimate), CALL(OP_SQRT, SUB(w, NUMBER(1.5))));
  for (int i = 0; i < 3; i++) {
    Value square = MUL(y, y), scaled = scaled_erfc_f64(b, y);
    Value near = MUL(SUB(size, CALL(OP_ERF, y)), CALL(OP_EXP, square));
    Value far = MUL(SUB(SUB(CALL(OP_LOG, scaled), square), log_rest), scaled);
    y = ADD(y, MUL(WHERE(IS(size, "lt", 0.75), near, far), NUMBER(1 / M_2_SQRTPI)));
  }
  return WHERE(IS(size, "eq", 1), estimate, MUL(CALL(OP_SIGN, x), y));
}

// exp(x^2 + shift) erfc(x) from x = 0 up, by a Chebyshev fit whose relative error is 1.2e-7
// everywhere (Press et al., Numerical Recipes, 6.2).
static Value scaled_erfc_f32(Builder *b, Value x, Value shift) {
  Value t = DIV(NUMBER(2), ADD(x, NUMBER(2)));
  Value fit = POLYNOMIAL(t, 0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807,
                         -0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223);
  return MUL(t, CALL(OP_EXP, plus(b, fit, shift)));
}

static Value erf_complement(Builder *b, Value x) {
  if (is_f64(x))
    return erfc_f64(b, x);
  Value tail = scaled_erfc_f32(b, CALL(OP_ABS, x), CALL(OP_NEG, MUL(x, x)));
  return WHERE(IS(x, "lt", 0), SUB(NUMBER(2), tail), tail);
}

// exp(x^2) erfc(x) from x = 0 up. Past the range of its fit, f64 takes the asymptotic series.
static Value scaled_erfc_tail(Builder *b, Value x) {
  if (!is_f64(x))
    return scaled_erfc_f32(b, x, NO_VALUE);
  Value series = POLYNOMIAL(DIV(NUMBER(-0.5), MUL(x, x)), 10395, 945, 105, 15, 3, 1, 1);
  return WHERE(IS(x, "lt", 28), scaled_erfc_f64(b, x), DIV(MUL(series, NUMBER(M_2_SQRTPI / 2)), x));
}

static Value scaled_erf_complement(Builder *b, Value x) {
  Value tail = scaled_erfc_tail(b, CALL(OP_ABS, x));
  return WHERE(IS(x, "lt", 0), SUB(MUL(CALL(OP_EXP, MUL(x, x)), NUMBER(2)), tail), tail);
}

// Giles, "Approximating the erfinv function". XLA uses it too, so normal samples agree.
static Value erf_inverse(Builder *b, Value x) {
  Value w = CALL(OP_NEG, CALL(OP_LOG1P, CALL(OP_NEG, MUL(x, x))));
  Value centre = POLYNOMIAL(SUB(w, NUMBER(2.5)), 2.81022636e-08, 3.43273939e-07, -3.5233877e-06,
                            -4.39150654e-06, 0.00021858087, -0.00125372503, -0.00417768164,
                            0.246640727, 1.50140941);
  Value tail = POLYNOMIAL(SUB(CALL(OP_SQRT, w), NUMBER(3)), -0.000200214257, 0.000100950558,
                          0.00134934322, -0.00367342844, 0.00573950773, -0.0076224613,
                          0.00943887047, 1.00167406, 2.83297682);
  Value slope = WHERE(IS(w, "lt", 5), centre, tail);
  Value y = MUL(x, WHERE(IS(CALL(OP_ABS, x), "eq", 1), NUMBER(INFINITY), slope));
  return is_f64(x) ? refined_erf_inverse(b, x, w, y) : y;
}

// In the tails 2 x - 1 would round x away. There Newton's method solves log(erfc(y)) = -w, from the
// first term of the asymptotic series.
static Value normal_quantile(Builder *b, Value x) {
  Value rest = MUL(build_binary(b, OP_MIN, x, SUB(NUMBER(1), x)), NUMBER(2));
  Value w = CALL(OP_NEG, CALL(OP_LOG, rest));
  Value y = CALL(OP_SQRT, SUB(w, MUL(CALL(OP_LOG, MUL(w, NUMBER(M_PI))), NUMBER(0.5))));
  for (int i = 0; i < (is_f64(x) ? 4 : 2); i++) {
    Value scaled = scaled_erfc_tail(b, y), miss = ADD(SUB(CALL(OP_LOG, scaled), MUL(y, y)), w);
    y = ADD(y, MUL(MUL(miss, scaled), NUMBER(1 / M_2_SQRTPI)));
  }
  Value centred = SUB(MUL(x, NUMBER(2)), NUMBER(1));
  Value tail = MUL(CALL(OP_SIGN, centred), WHERE(IS(rest, "eq", 0), NUMBER(INFINITY), y));
  return MUL(WHERE(IS(rest, "lt", 0.25), tail, erf_inverse(b, centred)), NUMBER(M_SQRT2));
}

// ---- The gamma function's relatives

// The gamma functions step their argument up by this much, to where the asymptotic series hold.
static int gamma_steps(Value x) {
  return is_f64(x) ? 10 : 4;
}

// pi times the distance to the nearest integer, which keeps sines accurate far from zero.
static Value reduced_angle(Builder *b, Value x) {
  return MUL(SUB(x, CALL(OP_ROUND, x)), NUMBER(M_PI));
}

static Value log_gamma(Builder *b, Value x) {
  Value negative = IS(x, "lt", 0), z = WHERE(negative, SUB(NUMBER(1), x), x);
  Value y = ADD(z, NUMBER(gamma_steps(x))), inverse = DIV(NUMBER(1), y), log_y = CALL(OP_LOG, y);
  Value steps = MUL(z, inverse); // z (z + 1) ... over y^steps, which cannot overflow
  for (int i = 1; i < gamma_steps(x); i++)
    steps = MUL(steps, MUL(ADD(z, NUMBER(i)), inverse));
  Value series = MUL(inverse, SERIES(MUL(inverse, inverse), 3, 1.0 / 156, -691.0 / 360360,
                                     1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12));
  Value stirling = SUB(MUL(SUB(z, NUMBER(0.5)), log_y), y);
  Value direct = ADD(SUB(stirling, CALL(OP_LOG, steps)), ADD(series, NUMBER(0.5 * log(2 * M_PI))));
  Value sine = CALL(OP_ABS, CALL(OP_SIN, reduced_angle(b, x)));
  Value reflected = SUB(CALL(OP_LOG, DIV(NUMBER(M_PI), sine)), direct);
  direct = WHERE(build_binary(b, OP_OR, IS(x, "eq", 1), IS(x, "eq", 2)), NUMBER(0), direct);
  return WHERE(is_infinite(b, x), NUMBER(INFINITY), WHERE(negative, reflected, direct));
}

static Value digamma(Builder *b, Value x) {
  Value reflect = IS(x, "le", 0), z = WHERE(reflect, SUB(NUMBER(1), x), x);
  Value y = ADD(z, NUMBER(gamma_steps(x))), inverse = DIV(NUMBER(1), y);
  Value series = SERIES(MUL(inverse, inverse), 5, 1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                        1.0 / 252, -1.0 / 120, 1.0 / 12, 0);
  Value direct = SUB(CALL(OP_LOG, y), ADD(MUL(inverse, NUMBER(0.5)), series));
  for (int i = gamma_steps(x) - 1; i >= 0; i--)
    direct = SUB(direct, DIV(NUMBER(1), ADD(z, NUMBER(i))));
  Value angle = reduced_angle(b, x);
  Value reflected = SUB(direct, DIV(NUMBER(M_PI), CALL(OP_TAN, angle)));
  Value pole = WHERE(IS(x, "eq", 0), DIV(NUMBER(-1), x), NUMBER(NAN));
  return WHERE(reflect, WHERE(IS(angle, "eq", 0), pole, reflected), direct);
}

// The sum of (x + k)^-s over k: the first terms, and Euler and Maclaurin's formula for the rest.
static Value zeta_series(Builder *b, Value s, Value x) {
  static const double bernoulli[] = {1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600};
  int terms = is_f64(x) ? 64 : 9;
  Value power = CALL(OP_NEG, s), a = ADD(x, NUMBER(terms));
  Value tail = ADD(DIV(a, SUB(s, NUMBER(1))), NUMBER(0.5)), rising = DIV(s, a);
  for (int j = 0; j < (int)G_N_ELEMENTS(bernoulli); j++) {
    tail = ADD(tail, MUL(rising, NUMBER(bernoulli[j])));
    Value next = MUL(ADD(s, NUMBER(2 * j + 1)), ADD(s, NUMBER(2 * j + 2)));
    rising = MUL(rising, DIV(next, MUL(a, a)));
  }
  Value sum = MUL(tail, build_binary(b, OP_POW, a, power));
  for (int k = terms - 1; k >= 0; k--)
    sum = ADD(sum, build_binary(b, OP_POW, ADD(x, NUMBER(k)), power));
  return sum;
}

// The series needs a positive x. The terms below zero are a difference of two more series: with
// x = -2.3 they are (-1)^s (0.3^-s + 1.3^-s + 2.3^-s), or (-1)^s (zeta(s, 0.3) - zeta(s, 3.3)).
static Value hurwitz_zeta(Builder *b, Value s, Value x) {
  Value is_negative = IS(x, "lt", 0), fraction = SUB(x, CALL(OP_FLOOR, x));
  Value above = zeta_series(b, s, WHERE(is_negative, fraction, x));
  Value below =
      SUB(zeta_series(b, s, SUB(CALL(OP_CEIL, x), x)), zeta_series(b, s, SUB(NUMBER(1), x)));
  below = MUL(below, build_binary(b, OP_POW, NUMBER(-1), s));
  Value has_terms_below = both_masks(b, is_negative, IS(fraction, "ne", 0));
  Value sum = WHERE(has_terms_below, ADD(above, below), above);
  return WHERE(IS(s, "gt", 1), sum, WHERE(IS(s, "eq", 1), NUMBER(INFINITY), NUMBER(NAN)));
}

static Value polygamma(Builder *b, Value n, Value x) {
  Value next = ADD(n, NUMBER(1));
  Value sign = SUB(MUL(build_binary(b, OP_REM, n, NUMBER(2)), NUMBER(2)), NUMBER(1));
  Value factorial = CALL(OP_ROUND, CALL(OP_EXP, log_gamma(b, next)));
  Value higher = MUL(MUL(sign, factorial), hurwitz_zeta(b, next, x));
  Value natural = build_compare(b, "eq", n, CALL(OP_ABS, CALL(OP_FLOOR, n)));
  return WHERE(natural, WHERE(IS(n, "eq", 0), digamma(b, x), higher), NUMBER(NAN));
}

// ---- Modified Bessel functions

// exp(-|x|) I(|x|) of order 0 or 1: by the power series, up to where the asymptotic one is exact.
static Value scaled_bessel(Builder *b, Value x, int order) {
  enum { MOST_TERMS = 38 };
  int terms = is_f64(x) ? MOST_TERMS : 17, far_terms = is_f64(x) ? 25 : 11;
  double near[MOST_TERMS], far[MOST_TERMS];
  near[terms - 1] = 1;
  far[far_terms - 1] = 1 / sqrt(2 * M_PI);
  for (int k = 1; k < terms; k++)
    near[terms - 1 - k] = near[terms - k] / (k * (k + order));
  for (int k = 1; k < far_terms; k++)
    far[far_terms - 1 - k] = far[far_terms - k] * ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k);
  Value size = CALL(OP_ABS, x), half = MUL(size, NUMBER(0.5));
  Value series = MUL(polynomial(b, MUL(half, half), near, terms), CALL(OP_EXP, CALL(OP_NEG, size)));
  Value asymptotic = MUL(polynomial(b, DIV(NUMBER(1), size), far, far_terms), CALL(OP_RSQRT, size));
  return WHERE(IS(size, "lt", is_f64(x) ? 20 : 9), order ? MUL(series, half) : series, asymptotic);
}

static Value scaled_bessel_i0(Builder *b, Value x) {
  return scaled_bessel(b, x, 0);
}

static Value scaled_bessel_i1(Builder *b, Value x) {
  return MUL(CALL(OP_SIGN, x), scaled_bessel(b, x, 1));
}

// ---- The ops

static Value (*const formulas[OP_KIND_COUNT])(Builder *b, Value x) = {
    [OP_ASIN] = arcsine,
    [OP_ACOS] = arccosine,
    [OP_ATAN] = arctangent,
    [OP_SINH] = hyperbolic_sine,
    [OP_COSH] = hyperbolic_cosine,
    [OP_ASINH] = inverse_hyperbolic_sine,
    [OP_ACOSH] = inverse_hyperbolic_cosine,
    [OP_ATANH] = inverse_hyperbolic_tangent,
    [OP_ERFC] = erf_complement,
    [OP_ERFCX] = scaled_erf_complement,
    [OP_ERFINV] = erf_inverse,
    [OP_NDTRI] = normal_quantile,
    [OP_LGAMMA] = log_gamma,
    [OP_DIGAMMA] = digamma,
    [OP_I0E] = scaled_bessel_i0,
    [OP_I1E] = scaled_bessel_i1,
};

static bool expand_function(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  results[0] = build_cast(b, formulas[op_kind(op)](b, widened(b, x)), dtype_of(x));
  return true;
}

static Value slope_of(Builder *b, OpKind kind, Value x) {
  switch (kind) {
  case OP_ASIN:
    return CALL(OP_RSQRT, one_minus_square(b, x));
  case OP_ACOS:
    return CALL(OP_NEG, slope_of(b, OP_ASIN, x));
  case OP_ATAN:
    return DIV(NUMBER(1), ADD(MUL(x, x), NUMBER(1)));
  case OP_SINH:
    return CALL(OP_COSH, x);
  case OP_COSH:
    return CALL(OP_SINH, x);
  case OP_ASINH:
    return CALL(OP_RSQRT, ADD(MUL(x, x), NUMBER(1)));
  case OP_ACOSH:
    return CALL(OP_RSQRT, MUL(SUB(x, NUMBER(1)), ADD(x, NUMBER(1))));
  case OP_ATANH:
    return DIV(NUMBER(1), one_minus_square(b, x));
  case OP_ERFC:
    return MUL(CALL(OP_EXP, CALL(OP_NEG, MUL(x, x))), NUMBER(-M_2_SQRTPI));
  case OP_ERFCX:
    return SUB(MUL(MUL(x, CALL(kind, x)), NUMBER(2)), NUMBER(M_2_SQRTPI));
  case OP_ERFINV:
  case OP_NDTRI: {
    Value y = CALL(kind, x), square = MUL(y, y);
    return kind == OP_ERFINV ? MUL(CALL(OP_EXP, square), NUMBER(1 / M_2_SQRTPI))
                             : MUL(CALL(OP_EXP, MUL(square, NUMBER(0.5))), NUMBER(sqrt(2 * M_PI)));
  }
  case OP_LGAMMA:
    return CALL(OP_DIGAMMA, x);
  case OP_DIGAMMA:
    return build_binary(b, OP_ZETA, NUMBER(2), x);
  case OP_I0E:
    return SUB(CALL(OP_I1E, x), MUL(CALL(OP_SIGN, x), CALL(kind, x)));
  case OP_I1E: {
    Value y = CALL(kind, x), ratio = WHERE(IS(x, "eq", 0), NUMBER(0.5), DIV(y, x));
    return SUB(CALL(OP_I0E, x), ADD(MUL(CALL(OP_SIGN, x), y), ratio));
  }
  default:
    g_assert_not_reached();
  }
}

static void gradient_function(Pullback *p) {
  p->dx[0] = chain_rule(p, slope_of(p->b, op_kind(p->op), wide_operand(p, 0)));
}

static bool expand_with_order(Builder *b, Op op, Value *results) {
  Value order = widened(b, operand(op, 0)), x = widened(b, operand(op, 1));
  Value y = op_kind(op) == OP_ZETA ? hurwitz_zeta(b, order, x) : polygamma(b, order, x);
  results[0] = build_cast(b, y, dtype_of(result(op, 0)));
  return true;
}

static void gradient_with_order(Pullback *p) {
  if (p->wanted[0]) {
    p->failed = true;
    op_error(p->op, "has no gradient with respect to its first operand");
    return;
  }
  Builder *b = p->b;
  Value order = wide_operand(p, 0), x = wide_operand(p, 1);
  Value next = build_binary(b, op_kind(p->op), ADD(order, NUMBER(1)), x);
  p->dx[1] = chain_rule(p, op_kind(p->op) == OP_ZETA ? MUL(CALL(OP_NEG, order), next) : next);
}

static Value reinterpreted(Builder *b, Value x, DType type) {
  return build(b, OP_BITCAST, VALUES(x), shape_retyped(shape_of(b->program, x), type), NO_ATTRS);
}

// Neighbouring floats of one sign have neighbouring bits.
static bool expand_nextafter(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0), toward = operand(op, 1);
  DType type = dtype_of(x), integer = 0;
  while (!dtype_is_signed(integer) || dtype_bits(integer) != dtype_bits(type))
    integer++;
  Value bits = reinterpreted(b, x, integer), is_above = build_compare(b, "gt", x, toward);
  Value next = WHERE(build_binary(b, OP_XOR, is_above, IS(x, "lt", 0)),
                     with_integer(b, OP_SUB, bits, 1), with_integer(b, OP_ADD, bits, 1));
  Value sign = with_integer(b, OP_AND, reinterpreted(b, toward, integer),
                            (int64_t)(UINT64_MAX << (dtype_bits(type) - 1)));
  next = WHERE(IS(x, "eq", 0), with_integer(b, OP_OR, sign, 1), next);
  // Where they do not differ they are equal or one is NaN, which wins the maximum.
  Value differ = build_binary(b, OP_OR, build_compare(b, "lt", x, toward), is_above);
  results[0] = WHERE(differ, reinterpreted(b, next, type), build_binary(b, OP_MAX, toward, x));
  return true;
}

static void gradient_nextafter(Pullback *p) {
  Value moves = build_compare(p->b, "ne", operand(p->op, 0), operand(p->op, 1));
  p->dx[0] = kept_where(p->b, moves, p->dy[0]);
}

#define FUNCTION(kind, expansion, pullback)                                                        \
  {kind,                                                                                           \
   TRAIT_ELEMENTWISE | TRAIT_DIRECTS_GRADIENTS,                                                    \
   LOWER_NEVER,                                                                                    \
   on_floats,                                                                                      \
   .expand = (expansion),                                                                          \
   .gradient = (pullback)}

const OpInfo special_ops[] = {
    FUNCTION(OP_ASIN, expand_function, gradient_function),
    FUNCTION(OP_ACOS, expand_function, gradient_function),
    FUNCTION(OP_ATAN, expand_function, gradient_function),
    FUNCTION(OP_SINH, expand_function, gradient_function),
    FUNCTION(OP_COSH, expand_function, gradient_function),
    FUNCTION(OP_ASINH, expand_function, gradient_function),
    FUNCTION(OP_ACOSH, expand_function, gradient_function),
    FUNCTION(OP_ATANH, expand_function, gradient_function),
    FUNCTION(OP_ERFC, expand_function, gradient_function),
    FUNCTION(OP_ERFCX, expand_function, gradient_function),
    FUNCTION(OP_ERFINV, expand_function, gradient_function),
    FUNCTION(OP_NDTRI, expand_function, gradient_function),
    FUNCTION(OP_LGAMMA, expand_function, gradient_function),
    FUNCTION(OP_DIGAMMA, expand_function, gradient_function),
    FUNCTION(OP_I0E, expand_function, gradient_function),
    FUNCTION(OP_I1E, expand_function, gradient_function),
    FUNCTION(OP_ZETA, expand_with_order, gradient_with_order),
    FUNCTION(OP_POLYGAMMA, expand_with_order, gradient_with_order),
    FUNCTION(OP_NEXTAFTER, expand_nextafter, gradient_nextafter),
    {0},
};
