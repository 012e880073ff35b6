#include "tools/compiler/check/tensors.h"

#include "runtime/core/elements.h"

#include <glib.h>
#include <math.h>

// Smaller errors pass: a value that should be zero, such as a key bias's gradient, is only noise.
static const double NEGLIGIBLE_RMS = 1e-9;

int64_t tensor_elements(const ShardcTensor *tensor) {
  return shardc_tensor_bytes(tensor) / dtype_bytes(tensor->type);
}

double tensor_get(const ShardcTensor *tensor, int64_t index) {
  if (dtype_is_float(tensor->type))
    return double_at(tensor->data, tensor->type, index);
  int64_t value = integer_at(tensor->data, tensor->type, index);
  return tensor->type == SHARDC_U64 ? (double)(uint64_t)value : (double)value;
}

void tensor_set(ShardcTensor *tensor, int64_t index, double value) {
  if (dtype_is_float(tensor->type))
    set_double(tensor->data, tensor->type, index, value);
  else // tensors are little-endian
    memcpy(element_at(tensor->data, tensor->type, index), &(int64_t){(int64_t)value},
           dtype_bytes(tensor->type));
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
