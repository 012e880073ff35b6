#include "test/runtime/Inputs/support/arrays.h"

#include "runtime/core/elements.h"

#include <stdarg.h>

static char case_name[512];
static int case_count;
static void **blocks;
static int block_count;

int end_cases(void) {
  while (block_count)
    free(blocks[--block_count]);
  return case_count;
}

void begin_case(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(case_name, sizeof case_name, format, arguments);
  va_end(arguments);
  end_cases();
  case_count++;
}

// Exactly as large as asked, so that the sanitizers see an overrun.
void *case_memory(int64_t bytes) {
  void **grown = realloc(blocks, (block_count + 1) * sizeof *blocks);
  EXPECT(grown && (grown[block_count] = calloc(larger(bytes, 1), 1)));
  blocks = grown;
  return blocks[block_count++];
}

const char *text(const char *format, ...) {
  enum { ROOM = 512 };
  char *result = case_memory(ROOM);
  va_list arguments;
  va_start(arguments, format);
  EXPECT(vsnprintf(result, ROOM, format, arguments) < ROOM);
  va_end(arguments);
  return result;
}

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "FAILED %s: ", case_name);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  _Exit(EXIT_FAILURE);
}

void must(ShardcStatus status) {
  if (status)
    fail("%s", shardc_status_message(status));
}

void show(const char *label, ShardcStatus status) {
  printf("%s: %s\n", label, shardc_status_message(status));
  fflush(stdout);
  shardc_status_free(status);
}

int64_t random_below(int64_t bound) {
  static uint64_t state = 1;
  state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
  return (int64_t)((state >> 33) % (uint64_t)bound);
}

double random_real(void) {
  return (double)random_below(1 << 24) / (1 << 23) - 1;
}

int64_t element_count(const ShardcTensor *tensor) {
  return shardc_tensor_bytes(tensor) / dtype_bytes(tensor->type);
}

double get(const ShardcTensor *tensor, int64_t index) {
  return dtype_is_float(tensor->type) ? float_at(tensor->data, tensor->type, index)
                                      : (double)integer_at(tensor->data, tensor->type, index);
}

void set(ShardcTensor *tensor, int64_t index, double value) {
  void *element = element_at(tensor->data, tensor->type, index);
  if (dtype_is_float(tensor->type))
    floats_narrow(element, tensor->type, &(float){(float)value}, 1);
  else
    memcpy(element, &(int64_t){tensor->type == SHARDC_I1 ? value > 0 : (int64_t)value},
           dtype_bytes(tensor->type));
}

void randomize(ShardcTensor *tensor, double scale) {
  for (int64_t i = element_count(tensor); i--;)
    set(tensor, i, scale * random_real());
}

double *doubles(int64_t count) {
  return case_memory(count * (int64_t)sizeof(double));
}

void expect_close(const char *name, const ShardcTensor *got, const double *wanted,
                  double roundings) {
  // Sums in f32 and a polynomial exponential round several times.
  static const double precision[SHARDC_DTYPE_COUNT] = {
      [SHARDC_F32] = 0x1p-19, [SHARDC_BF16] = 0x1p-8 + 0x1p-19, [SHARDC_F16] = 0x1p-11 + 0x1p-19};
  int64_t count = element_count(got);
  double largest = 0;
  for (int64_t i = 0; i < count; i++)
    if (isfinite(wanted[i]) && fabs(wanted[i]) > largest)
      largest = fabs(wanted[i]);
  double tolerance = roundings * precision[got->type] * largest;
  for (int64_t i = 0; i < count; i++) {
    double value = get(got, i);
    if (!(value == wanted[i] || (isnan(value) && isnan(wanted[i])) ||
          fabs(value - wanted[i]) <= tolerance))
      fail("%s[%lld] is %.9g, not %.9g", name, (long long)i, value, wanted[i]);
  }
}
