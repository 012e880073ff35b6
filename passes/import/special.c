// Functions that are compositions of spmd ops, on f32 or f64. Each function has its operand in `x`.
#include "lib/kernel/math_f64.h"
#include "passes/import/importer.h"

#include <math.h>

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

static Value is_finite(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return IS(CALL(OP_ABS, x), "lt", INFINITY);
}

static Value is_infinite(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return IS(CALL(OP_ABS, x), "eq", INFINITY);
}

static Value is_positive_infinity(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return IS(x, "eq", INFINITY);
}

static Value is_negative_infinity(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return IS(x, "eq", -INFINITY);
}

static Value round_away_from_zero(Builder *b, const Value *inputs) {
  Value x = *inputs;
  Value size = CALL(OP_ABS, x), whole = CALL(OP_FLOOR, size);
  Value up = build_cast(b, IS(SUB(size, whole), "ge", 0.5), dtype_of(x));
  return MUL(CALL(OP_SIGN, x), ADD(whole, up));
}

static Value power_of_two(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return build_binary(b, OP_POW, NUMBER(2), x);
}

static Value arctangent(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return build_binary(b, OP_ATAN2, x, NUMBER(1));
}

// 1 - x^2, without the cancellation near 1.
static Value one_minus_square(Builder *b, Value x) {
  return MUL(SUB(NUMBER(1), x), ADD(NUMBER(1), x));
}

static Value arcsine(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return build_binary(b, OP_ATAN2, x, CALL(OP_SQRT, one_minus_square(b, x)));
}

static Value arccosine(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return build_binary(b, OP_ATAN2, CALL(OP_SQRT, one_minus_square(b, x)), x);
}

// exp(size) / 2, which is finite a little further than exp(size).
static Value half_exp(Builder *b, Value x) {
  Value root = CALL(OP_EXP, MUL(x, NUMBER(0.5)));
  return MUL(MUL(root, NUMBER(0.5)), root);
}

static Value hyperbolic_cosine(Builder *b, const Value *inputs) {
  Value x = *inputs;
  Value half = half_exp(b, CALL(OP_ABS, x));
  return ADD(half, DIV(NUMBER(0.25), half));
}

static Value hyperbolic_sine(Builder *b, const Value *inputs) {
  Value x = *inputs;
  Value size = CALL(OP_ABS, x), grown = CALL(OP_EXPM1, size);
  Value near = MUL(ADD(grown, DIV(grown, ADD(grown, NUMBER(1)))), NUMBER(0.5));
  return MUL(CALL(OP_SIGN, x), WHERE(IS(size, "lt", 20), near, half_exp(b, size)));
}

static Value log_of_twice(Builder *b, Value x) {
  return ADD(CALL(OP_LOG, x), NUMBER(M_LN2));
}

static Value inverse_hyperbolic_sine(Builder *b, const Value *inputs) {
  Value x = *inputs;
  Value size = CALL(OP_ABS, x), square = MUL(size, size);
  Value excess = DIV(square, ADD(CALL(OP_SQRT, ADD(square, NUMBER(1))), NUMBER(1)));
  Value near = CALL(OP_LOG1P, ADD(size, excess));
  return MUL(CALL(OP_SIGN, x), WHERE(IS(size, "lt", large), near, log_of_twice(b, size)));
}

static Value inverse_hyperbolic_cosine(Builder *b, const Value *inputs) {
  Value x = *inputs;
  Value excess = SUB(x, NUMBER(1));
  Value root = MUL(CALL(OP_SQRT, excess), CALL(OP_SQRT, ADD(x, NUMBER(1))));
  return WHERE(IS(x, "lt", large), CALL(OP_LOG1P, ADD(excess, root)), log_of_twice(b, x));
}

static Value inverse_hyperbolic_tangent(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return MUL(SUB(CALL(OP_LOG1P, x), CALL(OP_LOG1P, CALL(OP_NEG, x))), NUMBER(0.5));
}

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

// A Chebyshev fit whose relative error is 1.2e-7 everywhere (Press et al., Numerical Recipes, 6.2).
static Value erf_complement(Builder *b, const Value *inputs) {
  Value x = *inputs;
  if (is_f64(x))
    return erfc_f64(b, x);
  Value t = DIV(NUMBER(2), ADD(CALL(OP_ABS, x), NUMBER(2)));
  Value fit = POLYNOMIAL(t, 0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807,
                         -0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223);
  Value tail = MUL(t, CALL(OP_EXP, SUB(fit, MUL(x, x))));
  return WHERE(IS(x, "lt", 0), SUB(NUMBER(2), tail), tail);
}

// Giles, "Approximating the erfinv function". XLA uses it too, so normal samples agree.
static Value erf_inverse(Builder *b, const Value *inputs) {
  Value x = *inputs;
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

// The gamma functions step their argument up by this much, to where the asymptotic series hold.
static int gamma_steps(Value x) {
  return is_f64(x) ? 10 : 4;
}

// pi times the distance to the nearest integer, which keeps sines accurate far from zero.
static Value reduced_angle(Builder *b, Value x) {
  return MUL(SUB(x, CALL(OP_ROUND, x)), NUMBER(M_PI));
}

static Value log_gamma(Builder *b, const Value *inputs) {
  Value x = *inputs;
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
  return WHERE(is_infinite(b, inputs), NUMBER(INFINITY), WHERE(negative, reflected, direct));
}

static Value digamma(Builder *b, const Value *inputs) {
  Value x = *inputs;
  Value reflect = IS(x, "le", 0), z = WHERE(reflect, SUB(NUMBER(1), x), x);
  Value y = ADD(z, NUMBER(gamma_steps(x))), inverse = DIV(NUMBER(1), y);
  Value series = SERIES(MUL(inverse, inverse), 5, 1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                        1.0 / 252, -1.0 / 120, 1.0 / 12, 0);
  Value direct = SUB(CALL(OP_LOG, y), ADD(MUL(inverse, NUMBER(0.5)), series));
  for (int i = gamma_steps(x) - 1; i >= 0; i--)
    direct = SUB(direct, DIV(NUMBER(1), ADD(z, NUMBER(i))));
  Value angle = reduced_angle(b, x);
  Value reflected = SUB(direct, DIV(NUMBER(M_PI), CALL(OP_TAN, angle)));
  return WHERE(reflect, WHERE(IS(angle, "eq", 0), NUMBER(NAN), reflected), direct);
}

// JAX's custom call gives -inf at +0 and inf at -0, where CHLO gives NaN.
static Value digamma_with_signed_pole(Builder *b, const Value *inputs) {
  Value x = *inputs;
  return WHERE(IS(x, "eq", 0), DIV(NUMBER(-1), x), digamma(b, inputs));
}

// The sum of (x + k)^-s over k: the first terms, and Euler and Maclaurin's formula for the rest.
static Value hurwitz_zeta(Builder *b, const Value *inputs) {
  static const double bernoulli[] = {1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600};
  int terms = is_f64(*inputs) ? 64 : 9;
  Value s = inputs[0], x = inputs[1], power = CALL(OP_NEG, s), a = ADD(x, NUMBER(terms));
  Value tail = ADD(DIV(a, SUB(s, NUMBER(1))), NUMBER(0.5)), rising = DIV(s, a);
  for (int j = 0; j < (int)G_N_ELEMENTS(bernoulli); j++) {
    tail = ADD(tail, MUL(rising, NUMBER(bernoulli[j])));
    Value next = MUL(ADD(s, NUMBER(2 * j + 1)), ADD(s, NUMBER(2 * j + 2)));
    rising = MUL(rising, DIV(next, MUL(a, a)));
  }
  Value sum = MUL(tail, build_binary(b, OP_POW, a, power));
  for (int k = terms - 1; k >= 0; k--)
    sum = ADD(sum, build_binary(b, OP_POW, ADD(x, NUMBER(k)), power));
  return WHERE(IS(s, "lt", 1), NUMBER(NAN), sum);
}

static Value polygamma(Builder *b, const Value *inputs) {
  Value n = inputs[0], x = inputs[1], next = ADD(n, NUMBER(1));
  Value sign = SUB(MUL(build_binary(b, OP_REM, n, NUMBER(2)), NUMBER(2)), NUMBER(1));
  Value factorial = CALL(OP_ROUND, CALL(OP_EXP, log_gamma(b, &next)));
  Value higher = MUL(MUL(sign, factorial), hurwitz_zeta(b, (Value[]){next, x}));
  Value natural = build_compare(b, "eq", n, CALL(OP_ABS, CALL(OP_FLOOR, n)));
  return WHERE(natural, WHERE(IS(n, "eq", 0), digamma(b, &x), higher), NUMBER(NAN));
}

// exp(-|x|) I1(x), by Abramowitz and Stegun's 9.8.3 and 9.8.4.
static Value scaled_bessel_i1(Builder *b, const Value *inputs) {
  Value x = *inputs;
  if (is_f64(x))
    return NO_VALUE;
  Value size = CALL(OP_ABS, x), t = DIV(size, NUMBER(3.75));
  Value near = POLYNOMIAL(MUL(t, t), 0.00032411, 0.00301532, 0.02658733, 0.15084934, 0.51498869,
                          0.87890594, 0.5);
  Value far = POLYNOMIAL(DIV(NUMBER(1), t), -0.00420059, 0.01787654, -0.02895312, 0.02282967,
                         -0.01031555, 0.00163801, -0.00362018, -0.03988024, 0.39894228);
  near = MUL(MUL(near, size), CALL(OP_EXP, CALL(OP_NEG, size)));
  return MUL(CALL(OP_SIGN, x), WHERE(IS(t, "lt", 1), near, MUL(far, CALL(OP_RSQRT, size))));
}

#define COMPOSITION(name, operands, function)                                                      \
  {name, convert_composition, operands, 1, 0, ELEMENTWISE, .compose = (function)}

const Converter special_converters[] = {
    COMPOSITION("stablehlo.is_finite", 1, is_finite),
    COMPOSITION("stablehlo.round_nearest_afz", 1, round_away_from_zero),
    COMPOSITION("stablehlo.exp2", 1, power_of_two),
    COMPOSITION("chlo.is_inf", 1, is_infinite),
    COMPOSITION("chlo.is_pos_inf", 1, is_positive_infinity),
    COMPOSITION("chlo.is_neg_inf", 1, is_negative_infinity),
    COMPOSITION("chlo.atan", 1, arctangent),
    COMPOSITION("chlo.asin", 1, arcsine),
    COMPOSITION("chlo.acos", 1, arccosine),
    COMPOSITION("chlo.sinh", 1, hyperbolic_sine),
    COMPOSITION("chlo.cosh", 1, hyperbolic_cosine),
    COMPOSITION("chlo.asinh", 1, inverse_hyperbolic_sine),
    COMPOSITION("chlo.acosh", 1, inverse_hyperbolic_cosine),
    COMPOSITION("chlo.atanh", 1, inverse_hyperbolic_tangent),
    COMPOSITION("chlo.erfc", 1, erf_complement),
    COMPOSITION("chlo.erf_inv", 1, erf_inverse),
    COMPOSITION("chlo.lgamma", 1, log_gamma),
    COMPOSITION("chlo.digamma", 1, digamma),
    COMPOSITION("chlo.zeta", 2, hurwitz_zeta),
    COMPOSITION("chlo.polygamma", 2, polygamma),
    COMPOSITION("chlo.bessel_i1e", 1, scaled_bessel_i1),
    COMPOSITION("stablehlo.custom_call @cpu_lgamma_ffi", 1, log_gamma),
    COMPOSITION("stablehlo.custom_call @cu_lgamma_ffi", 1, log_gamma),
    COMPOSITION("stablehlo.custom_call @hip_lgamma_ffi", 1, log_gamma),
    COMPOSITION("stablehlo.custom_call @cpu_digamma_ffi", 1, digamma_with_signed_pole),
    COMPOSITION("stablehlo.custom_call @cu_digamma_ffi", 1, digamma_with_signed_pole),
    COMPOSITION("stablehlo.custom_call @hip_digamma_ffi", 1, digamma_with_signed_pole),
    {NULL},
};
