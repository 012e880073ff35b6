// The partial results that ranks combine where a softmax, norm or argmax runs along a sharded
// dimension. Each row has a record of a few fields, in a last dimension.
#pragma once

#include "lib/ops/build.h"

enum { MOMENT_COUNT, MOMENT_MEAN, MOMENT_SQUARES, MOMENTS }; // the record of spmd.moments

// The statistics of `shape` along `dim`: that dimension is dropped, and a record appended.
Shape stats_shape(Shape shape, int dim, DType type, Size record);
// The rule of an op that computes them from its only operand.
bool describe_statistics(RuleBuilder *r, int dim, DType type, Size record);
// One field of each record, in the given shape.
Value stats_field(Builder *b, Value stats, int field, Shape shape);
