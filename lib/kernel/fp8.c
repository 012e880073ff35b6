#include "lib/kernel/fp8.h"

#include "runtime/core/elements.h"

#include <math.h>

static Scalar as_bits(Body *body, Scalar x) {
  return convert(body, S_BITCAST, I32, x);
}

static Scalar as_float(Body *body, Scalar bits) {
  return convert(body, S_BITCAST, F32, bits);
}

static double largest_number(Fp8Format format) {
  return float_of_fp8(format, (uint8_t)format.largest);
}

// Adding a power of two that is `dropped` bits above a number leaves only the bits that stay.
Scalar round_to_fp8(Body *body, DType type, Scalar x) {
  Fp8Format format = fp8_format(type);
  Scalar size = unary(body, S_ABS, x), nan = constant_like(body, x, NAN);
  Scalar power = binary_with(body, S_AND, as_bits(body, size), 0x7f800000);
  power = binary_with(body, S_MAX, power, bits_of_float(format.least_normal));
  Scalar anchor = as_float(body, binary_with(body, S_ADD, power, format.dropped << 23));
  Scalar rounded = binary(body, S_SUB, binary(body, S_ADD, size, anchor), anchor);
  Scalar fits = both(body, compare_with(body, LT, size, 2 * largest_number(format)),
                     compare_with(body, LE, rounded, largest_number(format)));
  Scalar overflow = format.specials == SPECIALS_IEEE
                        ? choose(body, compare(body, NE, x, x), nan, real(body, F32, INFINITY))
                        : nan;
  Scalar y = binary(body, S_COPYSIGN, choose(body, fits, rounded, overflow), x);
  return format.specials == SPECIALS_FNUZ
             ? choose(body, compare_with(body, EQ, y, 0), real(body, F32, 0), y)
             : y;
}

Scalar fp8_bits(Body *body, DType type, Scalar x) {
  Fp8Format format = fp8_format(type);
  Scalar size = unary(body, S_ABS, x), magnitude = as_bits(body, size);
  Scalar byte =
      binary_with(body, S_LSHR, binary_with(body, S_SUB, magnitude, format.rebias), format.dropped);
  float anchor = format.least_subnormal * 0x1p23f;
  Scalar subnormal =
      binary_with(body, S_AND, as_bits(body, binary_with(body, S_ADD, size, anchor)), 0x7f);
  byte = choose(body, compare_with(body, LT, size, format.least_normal), subnormal, byte);
  // An IEEE NaN keeps its payload, so that moving an element never changes its bits.
  Scalar special =
      format.specials == SPECIALS_IEEE
          ? binary_with(body, S_AND, binary_with(body, S_LSHR, magnitude, format.dropped), 0x7f)
          : integer(body, I32, format.largest + 1);
  byte = choose(body, compare_with(body, LE, size, largest_number(format)), byte, special);
  Scalar sign = binary_with(body, S_AND, binary_with(body, S_LSHR, as_bits(body, x), 24), 0x80);
  if (format.specials == SPECIALS_FNUZ)
    sign = choose(body, compare_with(body, EQ, byte, 0), byte, sign);
  return resize(body, I8, binary(body, S_OR, byte, sign), false);
}

Scalar fp8_of_bits(Body *body, DType type, Scalar byte) {
  Fp8Format format = fp8_format(type);
  byte = resize(body, I32, byte, false);
  Scalar magnitude = binary_with(body, S_AND, byte, 0x7f);
  Scalar bits =
      binary_with(body, S_ADD, binary_with(body, S_SHL, magnitude, format.dropped), format.rebias);
  Scalar subnormal =
      binary_with(body, S_MUL, convert(body, S_TO_FLOAT, F32, magnitude), format.least_subnormal);
  bits = choose(body, compare_with(body, LT, bits, bits_of_float(format.least_normal)),
                as_bits(body, subnormal), bits);
  bits =
      format.specials == SPECIALS_FNUZ
          ? choose(body, compare_with(body, EQ, byte, 0x80), integer(body, I32, 0x7fc00000), bits)
          : choose(body, compare_with(body, GT, magnitude, format.largest),
                   binary_with(body, S_OR, bits, 0x7f800000), bits);
  Scalar sign = binary_with(body, S_SHL, binary_with(body, S_AND, byte, 0x80), 24);
  return as_float(body, binary(body, S_OR, bits, sign));
}
