// The partial results that ranks combine where a softmax, norm or argmax runs along a sharded
// dimension. Each row has a record of a few fields, in a last dimension.
#pragma once

#include "lib/ops/build.h"

enum { MOMENT_COUNT, MOMENT_MEAN, MOMENT_SQUARES, MOMENTS }; // the record of spmd.moments

// The dimensions that an spmd.moments reduces, as bits.
static inline unsigned moment_dims(Op op, int rank) {
  return attr_flag(op, "dims") ? attr_dim_mask(op, rank) : 1U << (rank - 1);
}

// The statistics of `shape` along `dim`: that dimension is dropped, and a record appended.
Shape stats_shape(Shape shape, int dim, DType type, Size record);
// The rule of an op that computes them from its only operand.
bool describe_statistics(RuleBuilder *r, int dim, DType type, Size record);
// One field of each record, in the given shape.
Value stats_field(Builder *b, Value stats, int field, Shape shape);
// The reverse: records of `shape`, from one tensor per field that has one element per record.
Value build_records(Builder *b, const Value *fields, int count, Shape shape);

// A signed integer of at least 32 bits that is larger for a larger element, or with `smallest` for
// a smaller one. NaN is best, and the zeros are equal.
Value build_order_key(Builder *b, Value x, bool smallest);
Value build_float_of_key(Builder *b, Value key, DType type); // the reverse, without `smallest`
