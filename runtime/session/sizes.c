#include "runtime/session/sizes.h"

#include <inttypes.h>
#include <string.h>

static ShardcStatus check_bounds(const ShardcSizeInfo *size, int64_t value) {
  REQUIRE(value <= size->max, "size '%s' is %" PRId64 ", over its bound of %" PRId64, size->name,
          value, size->max);
  REQUIRE(value >= size->min, "size '%s' is %" PRId64 ", under its minimum of %" PRId64, size->name,
          value, size->min);
  return NULL;
}

// Sets a size and those that follow the same root, and adds them to `known`.
static ShardcStatus set_related_sizes(const ShardcLibraryInfo *info, int symbol, int64_t value,
                                      int64_t *sizes, unsigned *known) {
  const ShardcSizeInfo *given = &info->sizes[symbol];
  TRY(check_bounds(given, value));
  for (int i = 0; i < info->size_count; i++)
    if (info->sizes[i].root == given->root) {
      sizes[i] = value + info->sizes[i].min - given->min;
      *known |= 1U << i;
      TRY(check_bounds(&info->sizes[i], sizes[i]));
    }
  return NULL;
}

// A dimension determines a size if it has no other unknown one. A shape that does not fit is left
// for the caller's check, which can describe it.
static ShardcStatus learn_from(const ShardcLibrary *library, const ShardcTensorInfo *input,
                               const ShardcTensor *tensor, int64_t *sizes, unsigned *known) {
  for (int dim = 0; tensor->rank == input->rank && dim < input->rank; dim++) {
    unsigned unknown = input->sizes[dim] & ~*known;
    if (__builtin_popcount(unknown) != 1)
      continue;
    int symbol = __builtin_ctz(unknown);
    sizes[symbol] = 1;
    int64_t unit = dim_whole_size(library->layouts[input->layout].dims[dim], sizes);
    sizes[symbol] = library->bounds[symbol];
    if (unit)
      TRY(set_related_sizes(&library->info, symbol, tensor->shape[dim] / unit, sizes, known));
  }
  return NULL;
}

ShardcStatus infer_sizes(const ShardcLibrary *library, const ShardcFunctionInfo *function,
                         const ShardcTensor *inputs, int64_t *sizes) {
  memcpy(sizes, library->bounds, sizeof library->bounds);
  unsigned known = 0, before;
  do {
    before = known;
    for (int i = 0; i < function->input_count; i++)
      TRY(status_within(learn_from(library, &function->inputs[i], &inputs[i], sizes, &known),
                        "input '%s'", function->inputs[i].name));
  } while (known != before);
  return NULL;
}

ShardcStatus accept_sizes(const ShardcLibrary *library, const int64_t *given, int64_t *sizes) {
  const ShardcLibraryInfo *info = &library->info;
  memcpy(sizes, library->bounds, sizeof library->bounds);
  unsigned known = 0;
  for (int i = 0; given && i < info->size_count; i++) {
    if (!(known >> i & 1))
      TRY(set_related_sizes(info, i, given[i], sizes, &known));
    REQUIRE(given[i] == sizes[i], "size '%s' is %" PRId64 ", but the others make it %" PRId64,
            info->sizes[i].name, given[i], sizes[i]);
  }
  return NULL;
}
