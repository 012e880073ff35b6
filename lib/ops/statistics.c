#include "lib/ops/statistics.h"

Shape stats_shape(Shape shape, int dim, DType type, Size record) {
  return shape_appended(shape_reduced(shape_retyped(shape, type), 1U << dim, false), record);
}

bool describe_statistics(RuleBuilder *r, int dim, DType type, Size record) {
  if (!expect_shape(r, 1, stats_shape(r->shapes[0], dim, type, record)))
    return false;
  Factors factors = rule_factors(r, &r->shapes[0], 0);
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, factors_without(factors, 1U << dim));
  return true;
}

Value stats_field(Builder *b, Value stats, int field, Shape shape) {
  return build_reshape(b, build_slice(b, stats, rank_of(stats) - 1, field, 1), shape);
}
