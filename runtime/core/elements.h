// Elements of any type in host memory. Floats round to nearest even, and a NaN stays one.
#pragma once

#include "runtime/geometry/layout.h"

void floats_widen(float *target, const void *source, DType type, int64_t count);
// The types are equal, or both floats.
void elements_convert(void *target, DType target_type, const void *source, DType source_type,
                      int64_t count);

static inline void *element_at(const void *data, DType type, int64_t index) {
  return (char *)data + index * dtype_bytes(type);
}

static inline int64_t integer_at(const void *data, DType type, int64_t index) {
  switch (type) {
  case SHARDC_I8:
    return ((const int8_t *)data)[index];
  case SHARDC_I16:
    return ((const int16_t *)data)[index];
  case SHARDC_I32:
    return ((const int32_t *)data)[index];
  case SHARDC_U16:
    return ((const uint16_t *)data)[index];
  case SHARDC_U32:
    return ((const uint32_t *)data)[index];
  case SHARDC_I64:
  case SHARDC_U64:
    return ((const int64_t *)data)[index];
  default:
    return ((const uint8_t *)data)[index];
  }
}

// What follows has no branches, so that loops over it become vector code.

static inline uint32_t bits_of_float(float value) {
  uint32_t bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float float_of_bits(uint32_t bits) {
  float value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

static inline uint32_t choose_bits(bool condition, uint32_t yes, uint32_t no) {
  return (yes & -(uint32_t)condition) | (no & ((uint32_t)condition - 1));
}

static inline float float_of_bf16(uint16_t half) {
  return float_of_bits((uint32_t)half << 16);
}

static inline uint16_t bf16_of_float(float value) {
  uint32_t bits = bits_of_float(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)(choose_bits((bits & 0x7fffffff) > 0x7f800000, bits | 0x400000, rounded) >> 16);
}

static inline float float_of_f16(uint16_t half) {
  uint32_t magnitude = half & 0x7fff, rebiased = (magnitude << 13) + (112U << 23);
  uint32_t bits = choose_bits(magnitude >= 0x7c00, rebiased | 0x7f800000, rebiased);
  uint32_t subnormal = bits_of_float((float)(int32_t)magnitude * 0x1p-24f);
  return float_of_bits(choose_bits(magnitude < 0x400, subnormal, bits) | (half & 0x8000U) << 16);
}

static inline uint16_t f16_of_float(float value) {
  uint32_t bits = bits_of_float(value), magnitude = bits & 0x7fffffff;
  uint32_t half = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, the last bit of an f32 weighs as much as that of a subnormal f16.
  uint32_t subnormal = bits_of_float(float_of_bits(magnitude) + 0.5f) - bits_of_float(0.5f);
  half = choose_bits(magnitude < bits_of_float(0x1p-14f), subnormal, half);
  half = choose_bits(magnitude >= bits_of_float(0x1p16f), 0x7c00, half);
  return (uint16_t)(choose_bits(magnitude > 0x7f800000, 0x7e00, half) | (bits >> 16 & 0x8000));
}

static inline void floats_narrow(void *target, DType type, const float *source, int64_t count) {
  uint16_t *halves = (uint16_t *)target;
  if (type == SHARDC_BF16)
    for (int64_t i = 0; i < count; i++)
      halves[i] = bf16_of_float(source[i]);
  else if (type == SHARDC_F16)
    for (int64_t i = 0; i < count; i++)
      halves[i] = f16_of_float(source[i]);
  else
    __builtin_memmove(target, source, count * sizeof(float));
}

static inline float float_at(const void *data, DType type, int64_t index) {
  if (type == SHARDC_F32)
    return ((const float *)data)[index];
  uint16_t half = ((const uint16_t *)data)[index];
  return type == SHARDC_BF16 ? float_of_bf16(half) : float_of_f16(half);
}
