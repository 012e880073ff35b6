#include "lib/ops/statistics.h"

#include "lib/ops/gradient.h"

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

Value build_records(Builder *b, const Value *fields, int count, Shape shape) {
  g_autofree Value *columns = g_new(Value, count);
  shape.dims[shape.rank - 1] = 1;
  for (int i = 0; i < count; i++)
    columns[i] = build_reshape(b, fields[i], shape);
  return count == 1 ? columns[0] : build_concatenate(b, columns, count, shape.rank - 1);
}

Value build_order_key(Builder *b, Value x, bool smallest) {
  DType type = dtype_of(x);
  if (!dtype_is_float(type)) {
    Value key = type == SHARDC_U64
                    ? with_integer(b, OP_XOR, build_bitcast(b, x, SHARDC_I64), INT64_MIN)
                    : build_cast(b, x, SHARDC_I64);
    return smallest ? build_unary(b, OP_NOT, key) : key;
  }
  DType key_type = type == SHARDC_F64 ? SHARDC_I64 : SHARDC_I32;
  int64_t most = type == SHARDC_F64 ? INT64_MAX : INT32_MAX;
  Value bits = build_bitcast(b, widened(b, x), key_type);
  Value size = with_integer(b, OP_AND, bits, most);
  Value key = build_where(b, compared(b, bits, smallest ? "ge" : "lt", 0),
                          build_unary(b, OP_NEG, size), size);
  return build_where(b, build_compare(b, "eq", x, x), key, build_integer(b, key_type, most));
}

Value build_float_of_key(Builder *b, Value key, DType type) {
  Value size = build_bitcast(b, build_unary(b, OP_ABS, key), dtype_computed(type));
  return build_cast(
      b, build_where(b, compared(b, key, "lt", 0), build_unary(b, OP_NEG, size), size), type);
}
