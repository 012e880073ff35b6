#include "lib/ops/lse.h"

Shape lse_record_shape(Shape rows) {
  return shape_appended(shape_retyped(rows, dtype_computed(rows.type)), LSE_FIELDS);
}

bool expects_lse_record(const RuleBuilder *r, int tensor, int row_rank) {
  return r->program->stage > STAGE_SOURCE || r->shapes[tensor].rank > row_rank;
}

Value build_lse_record(Builder *b, Value max, Value log_sum) {
  Value lse = plus(b, max, log_sum);
  Value remainder = minus(b, log_sum, minus(b, lse, max));
  // Beside an infinite log-sum-exp it would be NaN.
  remainder = build_where(b, build_compare(b, "eq", remainder, remainder), remainder,
                          scalar_like(b, lse, 0));
  return build_concatenate(b, VALUES(lse, remainder), rank_of(lse) - 1);
}

Value build_padded_lse(Builder *b, Value lse) {
  Shape column = shape_appended(shape_of(b->program, lse), 1);
  return build_concatenate(b, VALUES(build_reshape(b, lse, column), build_full(b, column, 0)),
                           column.rank - 1);
}

Op build_with_lse_record(Builder *b, Op forward) {
  Shape shapes[] = {result_shape(b, forward, 0), lse_record_shape(result_shape(b, forward, 1))};
  return build_copy(b, forward, shapes);
}

static Value column_of(Builder *b, Value record, int field) {
  return build_slice(b, record, rank_of(record) - 1, field, 1);
}

Value build_plain_lse(Builder *b, Value record) {
  Shape rows = shape_of(b->program, record);
  rows.rank--;
  return build_reshape(b, column_of(b, record, LSE_VALUE), rows);
}

Value build_minus_lse(Builder *b, Value x, Value record) {
  x = minus(b, widened(b, x), column_of(b, record, LSE_VALUE));
  return minus(b, x, column_of(b, record, LSE_REMAINDER));
}

SavedLse saved_lse(const Pullback *p, int rank) {
  Builder *b = p->b;
  bool is_record = rank_of(result(p->op, 1)) == rank;
  SavedLse saved = {is_record ? p->op : build_with_lse_record(b, p->op)};
  if (p->dy[1].ptr) { // A remainder is only a rounding error, and has no slope.
    Value slope = is_record ? build_plain_lse(b, p->dy[1]) : p->dy[1];
    saved.slope = build_reshape(b, slope, shape_appended(shape_of(b->program, slope), 1));
  }
  return saved;
}
