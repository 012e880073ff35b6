#include "runtime/core/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

const char *shardc_dtype_name(ShardcDType type) {
  return (unsigned)type < SHARDC_DTYPE_COUNT ? dtype_name(type) : "invalid";
}

int64_t shardc_tensor_bytes(const ShardcTensor *tensor) {
  if ((unsigned)tensor->type >= SHARDC_DTYPE_COUNT || (unsigned)tensor->rank > MAX_RANK)
    return -1;
  int64_t bytes = dtype_bytes(tensor->type);
  for (int dim = 0; dim < tensor->rank; dim++)
    if (tensor->shape[dim] < 0 || __builtin_mul_overflow(bytes, tensor->shape[dim], &bytes))
      return -1;
  return bytes;
}

ShardcTensor whole_tensor(const Layout *layout, const int64_t *sizes) {
  ShardcTensor tensor = {NULL, layout->type, layout->rank};
  for (int dim = 0; dim < layout->rank; dim++)
    tensor.shape[dim] = dim_whole_size(layout->dims[dim], sizes);
  return tensor;
}

typedef struct {
  char text[16 + 24 * MAX_RANK];
} Description;

// "f32[2, 3]"
static Description describe(const ShardcTensor *tensor) {
  Description description;
  char *end = description.text + sprintf(description.text, "%s[", dtype_name(tensor->type));
  for (int dim = 0; dim < tensor->rank; dim++)
    end += sprintf(end, "%s%" PRId64, dim ? ", " : "", tensor->shape[dim]);
  strcpy(end, "]");
  return description;
}

ShardcStatus check_tensor(const ShardcTensor *given, const ShardcTensor *wanted, bool converts) {
  int64_t bytes = shardc_tensor_bytes(given);
  REQUIRE(bytes >= 0, "its type, rank or shape is invalid");
  // An 8-bit float usually comes with a scale, which converting it would leave out.
  converts = converts && dtype_is_float(given->type) && dtype_is_float(wanted->type) &&
             !dtype_is_fp8(given->type) && !dtype_is_fp8(wanted->type);
  if ((given->type != wanted->type && !converts) || given->rank != wanted->rank ||
      memcmp(given->shape, wanted->shape, wanted->rank * sizeof *wanted->shape) != 0)
    return status_error("expected %s, got %s", describe(wanted).text, describe(given).text);
  return given->data || !bytes ? NULL : status_error("its data is NULL");
}
