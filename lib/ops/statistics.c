#include "lib/ops/statistics.h"

Shape stats_shape(Shape shape, int dim, DType type, Size record) {
  return shape_appended(shape_reduced(shape_retyped(shape, type), 1U << dim, false), record);
}

Value stats_field(Builder *b, Value stats, int field, Shape shape) {
  return build_reshape(b, build_slice(b, stats, rank_of(stats) - 1, field, 1), shape);
}
