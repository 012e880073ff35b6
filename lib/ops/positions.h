// Builds runtime/geometry/layout.h as i64 arithmetic on a rank's number, so that one localized
// program serves all ranks without a table.
#pragma once

#include "lib/ops/build.h"

typedef struct {
  Value start, count;
} SpanValues;

// axes_position of `rank`, which may have any shape.
Value build_position(Builder *b, Value rank, const AxisList *axes);
// The span that `axes` give to `position` out of `count` elements, as in part_span.
SpanValues build_span(Builder *b, Value count, const AxisList *axes, Value position);
// Whether `rank` holds the elements at these indices of the whole dimension.
Value build_holds(Builder *b, const DimSharding *dim, Value rank, Value indices);

// What a function asks about its own rank. Each answer is built once, at the function's start.
typedef struct Positions Positions;

Positions *positions_new(Program *program, Op function);
void positions_free(Positions *positions);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Positions, positions_free)

Builder *preamble_builder(Positions *positions); // adds to that start
Value own_position(Positions *positions, const AxisList *axes);
SpanValues own_span(Positions *positions, const Part *part);
// For each place of a padded share, its index in the whole dimension. Those of the padding mean
// nothing, but are in range. Rank 3 of 10{"x"} with x=4 has [9, 9, 9].
Value own_indices(Positions *positions, const DimSharding *dim);
// Which places are not padding, there [true, false, false]. NO_VALUE if no rank has padding.
Value own_mask(Positions *positions, const DimSharding *dim);

static inline bool part_is_even(const Part *part) {
  return part->size % axes_ranks(&part->axes) == 0;
}
bool dim_is_even(const DimSharding *dim);
static inline int64_t padded_size(const DimSharding *dim) {
  return dim_local_size(dim, (Place){0});
}

Value build_count_up(Builder *b, int64_t count); // the i64 vector 0, 1, ...
// A vector, reshaped so that it broadcasts along `dim` of a tensor of this rank.
Value build_along(Builder *b, Value vector, int dim, int rank);
// The elements of x at `indices` along `dim`. They are a vector or a scalar, and in range.
Value build_take(Builder *b, Value x, int dim, Value indices);
