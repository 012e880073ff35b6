// Transcendental functions in f64, without branches, tables in memory or library calls. Each is
// within a few units in the last place, and follows C at zeros, infinities and NaN.
#pragma once

#include "lib/kernel/scalar.h"

// Coefficients come lowest power first.
Scalar horner(Body *b, Scalar x, const double *coefficients, int count);
// These keep NaN.
Scalar at_most(Body *b, Scalar x, double limit);
Scalar at_least(Body *b, Scalar x, double limit);

Scalar exp_f64(Body *b, Scalar x);
Scalar expm1_f64(Body *b, Scalar x);
Scalar log_f64(Body *b, Scalar x);
Scalar log2_f64(Body *b, Scalar x);
Scalar log10_f64(Body *b, Scalar x);
Scalar magnitude_power_f64(Body *b, Scalar x, Scalar y); // |x|^y
Scalar cbrt_f64(Body *b, Scalar x);
Scalar erf_f64(Body *b, Scalar x);
Scalar shifted_sine_f64(Body *b, Scalar x, int quarters); // sin(x + quarters * pi / 2)
Scalar unit_atan_f64(Body *b, Scalar t);                  // for t from 0 to 1
Scalar fmod_f64(Body *b, Scalar x, Scalar y);

// For x from 0 to 28, erfc(x) = exp(-x^2) p(1 - 2u) u, where u = 4 / (x + 4). This is p, a
// Chebyshev fit, lowest power first.
enum { ERFC_TERMS = 24 };
extern const double erfc_fit[ERFC_TERMS];
