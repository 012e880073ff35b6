// Elements of any type in memory. Floats round to nearest even, and a NaN stays one.
#pragma once

#include "runtime/geometry/layout.h"

void floats_widen(float *target, const void *source, DType type, int64_t count);
// The types are equal, or both floats.
void elements_convert(void *target, DType target_type, const void *source, DType source_type,
                      int64_t count);

HOST_AND_DEVICE static inline void *element_at(const void *data, DType type, int64_t index) {
  return (char *)data + index * dtype_bytes(type);
}

// A ui64 keeps its bits.
HOST_AND_DEVICE static inline int64_t integer_at(const void *data, DType type, int64_t index) {
  int bytes = dtype_bytes(type), spare = dtype_is_signed(type) ? 64 - 8 * bytes : 0;
  uint64_t bits = bytes == 8   ? ((const uint64_t *)data)[index]
                  : bytes == 4 ? ((const uint32_t *)data)[index]
                  : bytes == 2 ? ((const uint16_t *)data)[index]
                               : ((const uint8_t *)data)[index];
  return (int64_t)(bits << spare) >> spare;
}

// A key whose unsigned order is that of the integers.
HOST_AND_DEVICE static inline uint64_t integer_key(int64_t value, DType type) {
  return (uint64_t)value ^ (uint64_t)dtype_is_signed(type) << 63;
}

// What follows has no branches, so that loops over it become vector code.

HOST_AND_DEVICE static inline uint32_t bits_of_float(float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

HOST_AND_DEVICE static inline float float_of_bits(uint32_t bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

HOST_AND_DEVICE static inline uint32_t choose_bits(bool condition, uint32_t yes, uint32_t no) {
  return (yes & -(uint32_t)condition) | (no & ((uint32_t)condition - 1));
}

HOST_AND_DEVICE static inline float float_of_bf16(uint16_t half) {
  return float_of_bits((uint32_t)half << 16);
}

HOST_AND_DEVICE static inline uint16_t bf16_of_float(float value) {
  uint32_t bits = bits_of_float(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)(choose_bits((bits & 0x7fffffff) > 0x7f800000, bits | 0x400000, rounded) >> 16);
}

HOST_AND_DEVICE static inline float float_of_f16(uint16_t half) {
  uint32_t magnitude = half & 0x7fff, rebiased = (magnitude << 13) + (112U << 23);
  uint32_t bits = choose_bits(magnitude >= 0x7c00, rebiased | 0x7f800000, rebiased);
  uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * 0x1p-24f);
  return float_of_bits(choose_bits(magnitude < 0x400, subnormal, bits) | (half & 0x8000U) << 16);
}

HOST_AND_DEVICE static inline uint16_t f16_of_float(float value) {
  uint32_t bits = bits_of_float(value), magnitude = bits & 0x7fffffff;
  uint32_t half = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, the last bit of an f32 weighs as much as that of a subnormal f16.
  uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5f) - bits_of_float(0.5f);
  half = choose_bits(magnitude < bits_of_float(0x1p-14f), subnormal, half);
  half = choose_bits(magnitude >= bits_of_float(0x1p16f), 0x7c00, half);
  return (uint16_t)(choose_bits(magnitude > 0x7f800000, 0x7e00, half) | (bits >> 16 & 0x8000));
}

// What conversions between f32 and an 8-bit float need to know of its format.
typedef struct {
  FloatSpecials specials;
  int dropped;      // the mantissa bits that only f32 has
  uint32_t rebias;  // the difference of the exponents' biases, in an f32's exponent field
  uint32_t largest; // the bits of the largest number. The next pattern is what overflow gives
  float least_normal, least_subnormal;
} Fp8Format;

HOST_AND_DEVICE static inline Fp8Format fp8_format(DType type) {
  const DTypeInfo *info = dtype_info(type);
  uint32_t bias = (1U << (info->exponent_bits - 1)) - (info->specials != SPECIALS_FNUZ);
  uint32_t steps = 1U << info->mantissa_bits;
  Fp8Format format;
  format.specials = info->specials;
  format.dropped = 23 - info->mantissa_bits;
  format.rebias = (127 - bias) << 23;
  format.largest = 0x7f - (info->specials == SPECIALS_IEEE ? steps : info->specials == SPECIALS_FN);
  format.least_normal = float_of_bits(format.rebias + (1U << 23));
  format.least_subnormal = format.least_normal / (float)steps;
  return format;
}

HOST_AND_DEVICE static inline float float_of_fp8(Fp8Format format, uint8_t byte) {
  uint32_t magnitude = byte & 0x7f, bits = (magnitude << format.dropped) + format.rebias;
  uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * format.least_subnormal);
  bits = choose_bits(magnitude > format.largest, bits | 0x7f800000, bits);
  bits = choose_bits(bits < bits_of_float(format.least_normal), subnormal, bits);
  bits = choose_bits(format.specials == SPECIALS_FNUZ && byte == 0x80, 0x7fc00000, bits);
  return float_of_bits(bits | (byte & 0x80U) << 24);
}

// What is too large becomes an infinity, or NaN where the format has none.
HOST_AND_DEVICE static inline uint8_t fp8_of_float(Fp8Format format, float value) {
  uint32_t bits = bits_of_float(value), magnitude = bits & 0x7fffffff;
  uint32_t half = (1U << (format.dropped - 1)) - 1 + (magnitude >> format.dropped & 1);
  uint32_t byte = (magnitude - format.rebias + half) >> format.dropped;
  // Beside this, the last bit of an f32 weighs as much as the least subnormal.
  float anchor = format.least_subnormal * 0x1p23f;
  uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + anchor) - bits_of_float(anchor);
  byte = choose_bits(magnitude < bits_of_float(format.least_normal), subnormal, byte);
  byte = choose_bits(byte > format.largest, format.largest + 1, byte);
  byte = choose_bits(format.specials == SPECIALS_IEEE && magnitude > 0x7f800000, 0x7e, byte);
  bool has_sign = byte || format.specials != SPECIALS_FNUZ;
  return (uint8_t)(byte | choose_bits(has_sign, bits >> 24 & 0x80, 0));
}

HOST_AND_DEVICE static inline void floats_narrow(void *target, DType type, const float *source,
                                                 int64_t count) {
  uint16_t *halves = (uint16_t *)target;
  if (type == SHARDC_BF16)
    for (int64_t i = 0; i < count; i++)
      halves[i] = bf16_of_float(source[i]);
  else if (type == SHARDC_F16)
    for (int64_t i = 0; i < count; i++)
      halves[i] = f16_of_float(source[i]);
  else if (dtype_is_fp8(type))
    for (int64_t i = 0; i < count; i++)
      ((uint8_t *)target)[i] = fp8_of_float(fp8_format(type), source[i]);
  else if (target != source)
    __builtin_memcpy(target, source, count * sizeof(float));
}

HOST_AND_DEVICE static inline float float_at(const void *data, DType type, int64_t index) {
  if (type == SHARDC_F32)
    return ((const float *)data)[index];
  uint16_t half = ((const uint16_t *)data)[index];
  return type == SHARDC_BF16 ? float_of_bf16(half) : float_of_f16(half);
}

// These two take every float type, but float_at only those that have kernels.
HOST_AND_DEVICE static inline double double_at(const void *data, DType type, int64_t index) {
  if (dtype_is_fp8(type))
    return float_of_fp8(fp8_format(type), ((const uint8_t *)data)[index]);
  return type == SHARDC_F64 ? ((const double *)data)[index] : float_at(data, type, index);
}

HOST_AND_DEVICE static inline void set_double(void *data, DType type, int64_t index, double value) {
  float narrow = (float)value;
  if (type == SHARDC_F64)
    ((double *)data)[index] = value;
  else
    floats_narrow(element_at(data, type, index), type, &narrow, 1);
}

// A key whose unsigned order is that of the elements. NaN is largest, and the zeros are equal.
HOST_AND_DEVICE static inline uint64_t sort_key(const void *data, DType type, int64_t index) {
  if (!dtype_is_float(type))
    return integer_key(integer_at(data, type, index), type);
  if (type == SHARDC_F64) {
    double value = ((const double *)data)[index] + 0;
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return value != value ? UINT64_MAX : bits >> 63 ? ~bits : bits | UINT64_C(1) << 63;
  }
  float value = (float)double_at(data, type, index);
  uint32_t bits = bits_of_float(value + 0); // -0 becomes 0
  return value != value ? UINT32_MAX : bits >> 31 ? ~bits : bits | 1U << 31;
}
