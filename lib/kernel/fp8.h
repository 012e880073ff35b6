// 8-bit floats in generated kernels, which hold them as f32. These follow the conversions of
// runtime/core/elements.h.
#pragma once

#include "lib/kernel/scalar.h"

Scalar round_to_fp8(Body *body, DType type, Scalar x);
Scalar fp8_bits(Body *body, DType type, Scalar x); // an I8, of an `x` that has been rounded
Scalar fp8_of_bits(Body *body, DType type, Scalar byte);
