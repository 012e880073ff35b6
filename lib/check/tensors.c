#include "lib/check/tensors.h"

#include "runtime/geometry/layout.h"

#include <glib.h>
#include <math.h>

// A value that is zero on paper, such as the gradient of a key's bias, is all rounding error.
static const double NEGLIGIBLE_RMS = 1e-9;

#define PLAIN_TYPES(X)                                                                             \
  X(SHARDC_F32, float)                                                                             \
  X(SHARDC_F16, _Float16)                                                                          \
  X(SHARDC_I1, uint8_t)                                                                            \
  X(SHARDC_I8, int8_t)                                                                             \
  X(SHARDC_I16, int16_t)                                                                           \
  X(SHARDC_I32, int32_t)                                                                           \
  X(SHARDC_I64, int64_t)                                                                           \
  X(SHARDC_U8, uint8_t)                                                                            \
  X(SHARDC_U16, uint16_t)                                                                          \
  X(SHARDC_U32, uint32_t)                                                                          \
  X(SHARDC_U64, uint64_t)

typedef union {
  float value;
  uint32_t bits;
} FloatBits;

int64_t tensor_elements(const ShardcTensor *tensor) {
  return shardc_tensor_bytes(tensor) / dtype_bytes(tensor->type);
}

double tensor_get(const ShardcTensor *tensor, int64_t index) {
  switch (tensor->type) {
#define GET(dtype, Type)                                                                           \
  case dtype:                                                                                      \
    return (double)((const Type *)tensor->data)[index];
    PLAIN_TYPES(GET)
  default:
    return (FloatBits){.bits = (uint32_t)((const uint16_t *)tensor->data)[index] << 16}.value;
  }
}

void tensor_set(ShardcTensor *tensor, int64_t index, double value) {
  switch (tensor->type) {
#define SET(dtype, Type)                                                                           \
  case dtype:                                                                                      \
    ((Type *)tensor->data)[index] = (Type)value;                                                   \
    break;
    PLAIN_TYPES(SET)
  default:
    ((uint16_t *)tensor->data)[index] = (FloatBits){.value = (float)value}.bits >> 16;
  }
}

ShardcTensor *tensor_copy(const ShardcTensor *tensor) {
  size_t bytes = shardc_tensor_bytes(tensor);
  ShardcTensor *copy = g_memdup2(tensor, sizeof *tensor);
  copy->data = g_malloc0(bytes + 1); // never NULL, which the runtime reads as absent
  if (tensor->data)
    memcpy(copy->data, tensor->data, bytes);
  return copy;
}

void tensor_free(void *tensor) {
  g_free(((ShardcTensor *)tensor)->data);
  g_free(tensor);
}

static Comparison compare_integers(const ShardcTensor *got, const ShardcTensor *want) {
  int64_t width = dtype_bytes(want->type), count = tensor_elements(want);
  for (int64_t i = 0; i < count; i++) {
    if (memcmp((char *)got->data + i * width, (char *)want->data + i * width, width) != 0)
      return (Comparison){VERDICT_DIFFERS, INFINITY, i};
  }
  return (Comparison){VERDICT_AGREES};
}

Comparison tensor_compare(const ShardcTensor *got, const ShardcTensor *want, double tolerance) {
  if (!dtype_is_float(want->type))
    return compare_integers(got, want);
  double error = 0, norm = 0, largest = 0;
  int64_t count = tensor_elements(want), worst = 0, first_nan = -1;
  for (int64_t i = 0; i < count; i++) {
    double x = tensor_get(got, i), y = tensor_get(want, i);
    if (isnan(x) && isnan(y)) {
      first_nan = first_nan < 0 ? i : first_nan;
    } else if (isfinite(x) && isfinite(y)) {
      error += (x - y) * (x - y);
      norm += y * y;
      worst = fabs(x - y) > largest ? i : worst;
      largest = fmax(largest, fabs(x - y));
    } else if (x != y) {
      return (Comparison){VERDICT_DIFFERS, INFINITY, i};
    }
  }
  double relative = error == 0 ? 0 : sqrt(error / norm);
  if (relative > tolerance && sqrt(error / (double)count) > NEGLIGIBLE_RMS)
    return (Comparison){VERDICT_DIFFERS, relative, worst};
  return first_nan < 0 ? (Comparison){VERDICT_AGREES, relative, worst}
                       : (Comparison){VERDICT_BOTH_NAN, relative, first_nan};
}
