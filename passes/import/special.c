// Special functions, and tests and roundings of floats.
#include "lib/ops/gradient.h"
#include "passes/import/importer.h"

#include <math.h>

static Value is_finite(Builder *b, Value x) {
  return compared(b, build_unary(b, OP_ABS, x), "lt", INFINITY);
}

static Value is_infinite(Builder *b, Value x) {
  return compared(b, build_unary(b, OP_ABS, x), "eq", INFINITY);
}

static Value is_positive_infinity(Builder *b, Value x) {
  return compared(b, x, "eq", INFINITY);
}

static Value is_negative_infinity(Builder *b, Value x) {
  return compared(b, x, "eq", -INFINITY);
}

static Value round_away_from_zero(Builder *b, Value x) {
  Value size = build_unary(b, OP_ABS, x), whole = build_unary(b, OP_FLOOR, size);
  Value is_up = compared(b, build_binary(b, OP_SUB, size, whole), "ge", 0.5);
  return build_binary(b, OP_MUL, build_unary(b, OP_SIGN, x),
                      build_binary(b, OP_ADD, whole, build_cast(b, is_up, dtype_of(x))));
}

static Value power_of_two(Builder *b, Value x) {
  return build_binary(b, OP_POW, build_scalar(b, dtype_of(x), 2), x);
}

// CHLO gives NaN at the pole at 0, where spmd.digamma and JAX's custom call are infinite.
static Value digamma_without_pole(Builder *b, Value x) {
  return build_where(b, compared(b, x, "eq", 0), build_scalar(b, dtype_of(x), NAN),
                     build_unary(b, OP_DIGAMMA, x));
}

#define COMPOSITION(name, function)                                                                \
  {name, convert_composition, 1, 1, 0, ELEMENTWISE, .compose = (function)}

const Converter special_converters[] = {
    COMPOSITION("stablehlo.is_finite", is_finite),
    COMPOSITION("stablehlo.round_nearest_afz", round_away_from_zero),
    COMPOSITION("stablehlo.exp2", power_of_two),
    COMPOSITION("chlo.is_inf", is_infinite),
    COMPOSITION("chlo.is_pos_inf", is_positive_infinity),
    COMPOSITION("chlo.is_neg_inf", is_negative_infinity),
    COMPOSITION("chlo.digamma", digamma_without_pole),
    UNARY("chlo.atan", OP_ATAN),
    UNARY("chlo.asin", OP_ASIN),
    UNARY("chlo.acos", OP_ACOS),
    UNARY("chlo.sinh", OP_SINH),
    UNARY("chlo.cosh", OP_COSH),
    UNARY("chlo.asinh", OP_ASINH),
    UNARY("chlo.acosh", OP_ACOSH),
    UNARY("chlo.atanh", OP_ATANH),
    UNARY("chlo.erfc", OP_ERFC),
    UNARY("chlo.lgamma", OP_LGAMMA),
    UNARY("chlo.erf_inv", OP_ERFINV),
    UNARY("chlo.bessel_i1e", OP_I1E),
    BINARY("chlo.zeta", OP_ZETA),
    BINARY("chlo.polygamma", OP_POLYGAMMA),
    BINARY("chlo.next_after", OP_NEXTAFTER),
    UNARY("stablehlo.custom_call @cpu_lgamma_ffi", OP_LGAMMA),
    UNARY("stablehlo.custom_call @cu_lgamma_ffi", OP_LGAMMA),
    UNARY("stablehlo.custom_call @hip_lgamma_ffi", OP_LGAMMA),
    UNARY("stablehlo.custom_call @cpu_digamma_ffi", OP_DIGAMMA),
    UNARY("stablehlo.custom_call @cu_digamma_ffi", OP_DIGAMMA),
    UNARY("stablehlo.custom_call @hip_digamma_ffi", OP_DIGAMMA),
    {NULL},
};
