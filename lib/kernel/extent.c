#include "lib/kernel/extent.h"

#include "lib/sharding/values.h"
#include "lib/support/threshold.h"

#include <string.h>

static Extent intern(Program *program, ExtentFactors *product) {
  if (product->constant == 0)
    memset(product, 0, sizeof *product);
  return program_intern(program, product, sizeof *product);
}

const Part *part_intern(Program *program, Size size, const AxisList *axes) {
  Part part;
  memset(&part, 0, sizeof part);
  part.size = size;
  for (int i = 0; axes && i < axes->count; i++)
    if (axes->axes[i].size > 1)
      part.axes.axes[part.axes.count++] = axes->axes[i];
  return program_intern(program, &part, sizeof part);
}

bool dim_is_sharded(const DimSharding *sharding) {
  for (int i = 0; i < sharding->count; i++)
    if (axes_ranks(&sharding->parts[i].axes) > 1)
      return true;
  return false;
}

// Keeps the parts in the order of their axes, so that equal products have equal bytes.
static void multiply_uneven(ExtentFactors *product, const Part *part) {
  int at = product->uneven_count++;
  for (; at > 0 && product->uneven[at - 1]->axes.axes[0].stride > part->axes.axes[0].stride; at--)
    product->uneven[at] = product->uneven[at - 1];
  product->uneven[at] = part;
}

// Major axes that divide evenly drop out, so 28{"x", "y"} with x=4 has the count of 7{"y"}.
static void multiply_part(Program *program, ExtentFactors *product, const Part *part) {
  int64_t constant = size_constant(part->size);
  AxisList rest = {0};
  for (const Axis *axis = part->axes.axes; axis < part->axes.axes + part->axes.count; axis++) {
    if (rest.count == 0 && constant % axis->size == 0)
      constant /= axis->size;
    else
      rest.axes[rest.count++] = *axis;
  }
  if (rest.count) {
    multiply_uneven(product,
                    part_intern(program, size_make(constant, size_symbols(part->size)), &rest));
    return;
  }
  product->constant *= constant;
  for (unsigned symbols = size_symbols(part->size); symbols; symbols &= symbols - 1)
    product->powers[__builtin_ctz(symbols)]++;
}

Extent size_extent(Program *program, Size size) {
  return part_extent(program, &(Part){size});
}

Extent part_extent(Program *program, const Part *part) {
  ExtentFactors product = {1};
  multiply_part(program, &product, part);
  return intern(program, &product);
}

Extent dim_extent(Program *program, const DimSharding *sharding) {
  return dims_extent(program, &(Layout){.rank = 1, .dims = {sharding}}, 1);
}

Extent dims_extent(Program *program, const Layout *layout, unsigned mask) {
  ExtentFactors product = {1};
  for (int dim = 0; dim < layout->rank; dim++)
    for (int i = 0; mask >> dim & 1 && i < layout->dims[dim]->count; i++)
      multiply_part(program, &product, &layout->dims[dim]->parts[i]);
  return intern(program, &product);
}

Extent value_extent(Program *program, Value value) {
  return dims_extent(program, value_layout(program, value), ~0U);
}

bool dims_are_last(Program *program, const Layout *layout, unsigned mask) {
  bool has_begun = false;
  for (int dim = 0; dim < layout->rank; dim++) {
    if (extent_is(dim_extent(program, layout->dims[dim]), 1))
      continue;
    if (has_begun && !(mask >> dim & 1))
      return false;
    has_begun = mask >> dim & 1;
  }
  return true;
}

Extent extent_multiply(Program *program, Extent a, Extent b) {
  ExtentFactors product = *a;
  product.constant *= b->constant;
  for (int i = 0; i < MAX_SYMBOLS; i++)
    product.powers[i] += b->powers[i];
  for (int i = 0; i < b->uneven_count; i++)
    multiply_uneven(&product, b->uneven[i]);
  return intern(program, &product);
}

Extent extent_divide(Program *program, Extent a, Extent divisor) {
  if (divisor->constant == 0 || a->constant % divisor->constant)
    return NULL;
  ExtentFactors quotient = {a->constant / divisor->constant};
  for (int i = 0; i < MAX_SYMBOLS; i++) {
    if (a->powers[i] < divisor->powers[i])
      return NULL;
    quotient.powers[i] = a->powers[i] - divisor->powers[i];
  }
  int matched = 0;
  for (int i = 0; i < a->uneven_count; i++)
    if (matched < divisor->uneven_count && a->uneven[i] == divisor->uneven[matched])
      matched++;
    else
      quotient.uneven[quotient.uneven_count++] = a->uneven[i];
  return matched == divisor->uneven_count ? intern(program, &quotient) : NULL;
}

int extent_parts(Program *program, Extent extent, const Part **parts) {
  int count = 0;
  for (int i = 0; i < MAX_SYMBOLS; i++)
    for (int power = 0; power < extent->powers[i]; power++)
      parts[count++] = part_intern(program, size_make(1, 1U << i), NULL);
  for (int i = 0; i < extent->uneven_count; i++)
    parts[count++] = extent->uneven[i];
  return count;
}

bool extent_is_fixed(Extent extent) {
  static const uint8_t none[MAX_SYMBOLS];
  return extent->uneven_count == 0 && memcmp(extent->powers, none, sizeof none) == 0;
}

int64_t extent_bound(const Program *program, Extent extent) {
  int64_t bound = extent->constant;
  for (int i = 0; i < MAX_SYMBOLS; i++)
    for (int power = 0; power < extent->powers[i]; power++)
      bound *= program->symbols.max[i];
  for (int i = 0; i < extent->uneven_count; i++)
    bound *= part_span(extent->uneven[i], largest_place(program)).count;
  return bound;
}

bool is_small_part(Program *program, Value part, Value whole) {
  return extent_bound(program, value_extent(program, part)) <=
         extent_bound(program, value_extent(program, whole)) / threshold("piece_fraction", 4);
}
