#include "runtime/core/elements.h"

#include <string.h>

// A tensor file need not be aligned.
typedef uint16_t __attribute__((aligned(1))) Half;
typedef double __attribute__((aligned(1))) Double;

void floats_widen(float *target, const void *source, DType type, int64_t count) {
  const Half *halves = source;
  if (type == SHARDC_BF16)
    for (int64_t i = 0; i < count; i++)
      target[i] = float_of_bf16(halves[i]);
  else if (type == SHARDC_F16)
    for (int64_t i = 0; i < count; i++)
      target[i] = float_of_f16(halves[i]);
  else if (dtype_is_fp8(type))
    for (int64_t i = 0; i < count; i++)
      target[i] = float_of_fp8(fp8_format(type), ((const uint8_t *)source)[i]);
  else if (type == SHARDC_F64)
    for (int64_t i = 0; i < count; i++)
      target[i] = (float)((const Double *)source)[i];
  else
    memmove(target, source, count * sizeof(float));
}

void elements_convert(void *target, DType target_type, const void *source, DType source_type,
                      int64_t count) {
  if (target_type == source_type) {
    memcpy(target, source, count * dtype_bytes(source_type));
    return;
  }
  float wide[1024];
  for (int64_t at = 0; at < count; at += COUNT_OF(wide)) {
    int64_t length = smaller(COUNT_OF(wide), count - at);
    floats_widen(wide, element_at(source, source_type, at), source_type, length);
    if (target_type == SHARDC_F64)
      for (int64_t i = 0; i < length; i++)
        ((Double *)target)[at + i] = wide[i];
    else
      floats_narrow(element_at(target, target_type, at), target_type, wide, length);
  }
}
