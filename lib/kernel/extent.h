// Local element counts as products of a constant and of sizes that only a rank's call knows.
// Extents are interned, so == compares them.
#pragma once

#include "lib/ir/shape.h"

// Each axis of a tensor shards one part, and at least doubles the number of ranks.
enum { MAX_UNEVEN_PARTS = 14 };

typedef struct {
  int64_t constant;
  uint8_t powers[MAX_SYMBOLS]; // of the variable sizes
  uint8_t uneven_count;
  const Part *uneven[MAX_UNEVEN_PARTS]; // interned parts whose counts differ from rank to rank
} ExtentFactors;

typedef const ExtentFactors *Extent;

const Part *part_intern(Program *program, Size size, const AxisList *axes); // NULL: no axes
bool dim_is_sharded(const DimSharding *sharding);

Extent size_extent(Program *program, Size size);
Extent part_extent(Program *program, const Part *part);
Extent dim_extent(Program *program, const DimSharding *sharding);
// The product of the dimensions in `mask`.
Extent dims_extent(Program *program, const Layout *layout, unsigned mask);
Extent value_extent(Program *program, Value value);
// Whether the dimensions in `mask` come after all others, leaving aside those of one element.
bool dims_are_last(Program *program, const Layout *layout, unsigned mask);

Extent extent_multiply(Program *program, Extent a, Extent b);
Extent extent_divide(Program *program, Extent a, Extent divisor); // NULL if it does not divide
// Lists the parts whose counts multiply to the extent over its constant, and returns how many.
enum { MAX_EXTENT_PARTS = MAX_SYMBOLS * MAX_RANK + MAX_UNEVEN_PARTS };
int extent_parts(Program *program, Extent extent, const Part **parts);
bool extent_is_fixed(Extent extent);
int64_t extent_bound(const Program *program, Extent extent);
// Whether a rank holds at most a quarter as many elements of `part` as of `whole`.
bool is_small_part(Program *program, Value part, Value whole);

static inline bool extent_is(Extent extent, int64_t value) {
  return extent->constant == value && extent_is_fixed(extent);
}
