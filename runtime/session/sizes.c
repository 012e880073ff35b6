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

// Sets a size and all that it determines, and adds them to `known`. A formula such as 2 * n + 1
// also determines n.
static ShardcStatus set_related_sizes(const ShardcLibrary *library, int symbol, int64_t value,
                                      int64_t *sizes, unsigned *known) {
  const ShardcLibraryInfo *info = &library->info;
  TRY(check_bounds(&info->sizes[symbol], value));
  const SizeFormula *formula = &library->formulas[symbol];
  unsigned terms = formula_terms(formula), unknown = terms & ~*known;
  if (formula->divisor == 1 && __builtin_popcount(unknown) == 1) {
    int term = __builtin_ctz(unknown);
    sizes[term] = 0;
    int64_t rest = value - formula_evaluate(formula, sizes);
    return set_related_sizes(library, term, rest / formula->factors[term], sizes, known);
  }
  sizes[symbol] = value;
  *known |= 1U << symbol;
  for (int i = 0; i < info->size_count; i++)
    if (library->formulas[i].divisor && !(formula_terms(&library->formulas[i]) & ~*known)) {
      sizes[i] = formula_evaluate(&library->formulas[i], sizes);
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
      TRY(set_related_sizes(library, symbol, tensor->shape[dim] / unit, sizes, known));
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
      TRY(set_related_sizes(library, i, given[i], sizes, &known));
    REQUIRE(given[i] == sizes[i], "size '%s' is %" PRId64 ", but the others make it %" PRId64,
            info->sizes[i].name, given[i], sizes[i]);
  }
  return NULL;
}
