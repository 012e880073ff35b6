// Layer norm and RMS norm, and the moments that they split into.
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/statistics.h"

static bool describe_layer_norm(RuleBuilder *r, Op op) {
  Shape input = r->shapes[0];
  if (r->rule.operands > 3)
    return op_error(op, "takes at most a gain and a bias");
  if (!expect_float(r, 0) || !expect_dim(r, -1, input.rank))
    return false;
  Factors factors = rule_factors(r, &input, 0);
  rule_flag(r, factors.at[input.rank - 1], FACTOR_STATISTIC);
  r->rule.statistic_bytes = (attr_flag(op, "rms") ? 1 : MOMENTS) * sizeof(float);
  Shape row = {input.type, 1, {input.dims[input.rank - 1]}};
  for (int tensor = 0; tensor <= r->rule.operands; tensor++) {
    if (!expect_shape(r, tensor, tensor > 0 && tensor < r->rule.operands ? row : input))
      return false;
    rule_map_trailing(r, tensor, factors);
  }
  return true;
}

static Value row_mean(Builder *b, Value x) {
  return build_reduce(b, "mean", x, 1U << (rank_of(x) - 1), true);
}

// With `by_moments`, a sharded row takes one all-reduce in place of two.
static Value build_normalized(Builder *b, Op op, bool by_moments) {
  Shape shape = operand_shape(b, op, 0);
  int last = shape.rank - 1;
  Shape column = shape_reduced(shape, 1U << last, true);
  Value x = widened(b, operand(op, 0)), squares;
  if (attr_flag(op, "rms") || !by_moments) {
    x = attr_flag(op, "rms") ? x : minus(b, x, row_mean(b, x));
    squares = build_reduce(b, "sum", times(b, x, x), 1U << last, true);
  } else {
    Value stats = build(b, OP_MOMENTS, VALUES(operand(op, 0)),
                        stats_shape(shape, last, SHARDC_F32, MOMENTS), NO_ATTRS);
    x = minus(b, x, stats_field(b, stats, MOMENT_MEAN, column));
    squares = stats_field(b, stats, MOMENT_SQUARES, column);
  }
  Value variance = over(b, squares, build_size(b, dtype_of(x), shape.dims[last]));
  variance = build_with_scalar(b, OP_ADD, variance, attr_float(op, "epsilon", 0));
  x = times(b, x, build_unary(b, OP_RSQRT, variance));
  for (int i = 1; i < operand_count(op); i++)
    x = build_binary(b, i == 1 ? OP_MUL : OP_ADD, x, widened(b, operand(op, i)));
  return build_cast(b, x, shape.type);
}

static bool split_layer_norm(Builder *b, Op op, Value *results) {
  results[0] = build_normalized(b, op, true);
  return true;
}

static bool decompose_layer_norm(Builder *b, Op op, Value *results) {
  results[0] = build_normalized(b, op, false);
  return true;
}

static void gradient_layer_norm(Pullback *p) {
  Builder *b = p->b;
  bool centres = !attr_flag(p->op, "rms");
  DType type = dtype_of(operand(p->op, 0));
  Value x = widened(b, operand(p->op, 0)), dy = widened(b, p->dy[0]);
  if (centres)
    x = minus(b, x, row_mean(b, x));
  Value variance = row_mean(b, times(b, x, x));
  Value scale = build_unary(
      b, OP_RSQRT, build_with_scalar(b, OP_ADD, variance, attr_float(p->op, "epsilon", 0)));
  Value normal = times(b, x, scale);

  Value g = operand_count(p->op) > 1 ? times(b, dy, widened(b, operand(p->op, 1))) : dy;
  Value dx = minus(b, g, times(b, normal, row_mean(b, times(b, g, normal))));
  if (centres)
    dx = minus(b, dx, row_mean(b, g));
  p->dx[0] = build_cast(b, times(b, dx, scale), type);
  for (int i = 1; i < operand_count(p->op); i++) {
    Value terms = i == 1 ? times(b, dy, normal) : dy;
    p->dx[i] = build_cast(b, build_unbroadcast(b, terms, primal_shape(p, i)), type);
  }
}

static bool describe_moments(RuleBuilder *r, Op op G_GNUC_UNUSED) {
  int rank = r->shapes[0].rank;
  r->rule.combiner = COMBINE_MOMENTS;
  return expect_float(r, 0) && expect_kernel_type(r, 0) && expect_dim(r, -1, rank) &&
         describe_statistics(r, rank - 1, SHARDC_F32, MOMENTS);
}

static void localize_moments(LocalOp *l) {
  Builder *b = l->b;
  int last = l->layouts[0]->rank - 1;
  const DimSharding *row = l->layouts[0]->dims[last];
  Value held = own_mask(l->positions, row), x = widened(b, mask_operand(l, 0, COMBINE_SUM));
  Value count = held.ptr ? build_reduce(b, "sum", widened(b, held), 1, false)
                         : build_size(b, SHARDC_F32, padded_size(row));
  Value mean =
      over(b, build_reduce(b, "sum", x, 1U << last, true), build_with_scalar(b, OP_MAX, count, 1));
  Value gaps = held.ptr ? kept_where(b, held, minus(b, x, mean)) : minus(b, x, mean);
  Value fields[] = {[MOMENT_COUNT] = build_broadcast(b, count, shape_of(b->program, mean)),
                    [MOMENT_MEAN] = mean,
                    [MOMENT_SQUARES] =
                        build_reduce(b, "sum", times(b, gaps, gaps), 1U << last, true)};
  l->results[0] = build_records(b, fields, MOMENTS, result_shape(b, l->op, 0));
}

const OpInfo norm_ops[] = {
    {OP_LAYER_NORM, 0, LOWER_RUNTIME, describe_layer_norm, .decompose = decompose_layer_norm,
     .split = split_layer_norm, .gradient = gradient_layer_norm},
    {OP_MOMENTS, 0, LOWER_RUNTIME, describe_moments, .localize = localize_moments},
    {0},
};
