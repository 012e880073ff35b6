// Layer norm and RMS norm, the norms over other dimensions, and the moments that they need.
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/match.h"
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

// Normalize

enum { NORMALIZED, NORM_MEAN, NORM_VARIANCE };

static bool describe_normalize(RuleBuilder *r, Op op) {
  Shape input = r->shapes[0];
  int count = r->rule.operands;
  if (count > 3)
    return op_error(op, "takes at most a gain and a bias");
  if (!expect_float(r, 0) || !expect_dims(r, input.rank))
    return false;
  for (int i = 1; i < count; i++) {
    Shape joint = input;
    if (!shape_broadcast(&joint, &r->shapes[i]) || !same_dims(&joint, &input))
      return op_error(op, "%s does not broadcast to the input", tensor_label(r, i));
    if (!expect_float(r, i) || !expect_shape(r, i, shape_retyped(r->shapes[1], r->shapes[i].type)))
      return false;
  }
  Shape kept = shape_reduced(input, attr_dim_mask(op, input.rank), true);
  kept.type = wide_type(operand(op, 0));
  // The planner sees only the expansion, so the rule needs no factors.
  return expect_shape(r, count + NORMALIZED, input) && expect_shape(r, count + NORM_MEAN, kept) &&
         expect_shape(r, count + NORM_VARIANCE, kept);
}

static Value build_term_count(Builder *b, Op op) {
  Shape shape = operand_shape(b, op, 0);
  return build_element_count(b, wide_type(operand(op, 0)),
                             shape_reduced(shape, ~attr_dim_mask(op, shape.rank), false));
}

static Value build_inverse_deviation(Builder *b, Op op, Value variance) {
  return build_unary(b, OP_RSQRT,
                     build_with_scalar(b, OP_ADD, variance, attr_float(op, "epsilon", 0)));
}

static Value times_gain(Builder *b, Op op, Value x) {
  return operand_count(op) > 1 ? times(b, x, build_cast(b, operand(op, 1), dtype_of(x))) : x;
}

// The moments take one pass over the input, and one small all-reduce where `dims` are sharded.
static bool expand_normalize(Builder *b, Op op, Value *results) {
  Shape shape = operand_shape(b, op, 0), kept = result_shape(b, op, NORM_MEAN);
  unsigned dims = attr_dim_mask(op, shape.rank);
  Value x = widened(b, operand(op, 0)), stats = NO_VALUE;
  if (dims && dtype_has_kernels(shape.type)) {
    Shape records = shape_appended(shape_reduced(kept, dims, false), MOMENTS);
    stats = build(b, OP_MOMENTS, VALUES(operand(op, 0)), records, ATTRS(dims_attr(b, dims)));
  }
  Value mean =
      stats.ptr ? stats_field(b, stats, MOMENT_MEAN, kept) : build_reduce(b, "mean", x, dims, true);
  Value centred = minus(b, x, mean);
  Value squares = stats.ptr ? stats_field(b, stats, MOMENT_SQUARES, kept)
                            : build_reduce(b, "sum", times(b, centred, centred), dims, true);
  Value variance = over(b, squares, build_term_count(b, op));
  Value y = times(b, centred, times_gain(b, op, build_inverse_deviation(b, op, variance)));
  if (operand_count(op) > 2)
    y = plus(b, y, build_cast(b, operand(op, 2), kept.type));
  results[NORMALIZED] = build_cast(b, y, shape.type);
  results[NORM_MEAN] = mean;
  results[NORM_VARIANCE] = variance;
  return true;
}

// The dimensions among `dims` along which the gain varies.
static unsigned gain_dims(Builder *b, Op op, unsigned dims) {
  if (operand_count(op) == 1)
    return 0;
  Shape gain = shape_aligned(operand_shape(b, op, 1), rank_of(operand(op, 0)));
  for (int dim = 0; dim < gain.rank; dim++)
    dims &= ~((unsigned)(gain.dims[dim] == 1) << dim);
  return dims;
}

// dx = dy * scale + (centred * slope + shift), where the three coefficients are small. They and the
// gradients of gain and bias follow from the sums of dy and of dy * centred. Neither sum needs the
// other, so both take one pass over memory, and one collective.
static void gradient_normalize(Pullback *p) {
  Builder *b = p->b;
  Op op = p->op;
  Shape shape = primal_shape(p, 0);
  unsigned dims = attr_dim_mask(op, shape.rank), varying = gain_dims(b, op, dims);
  Value centred = minus(b, widened(b, operand(op, 0)), result(op, NORM_MEAN));
  Value dmean = p->dy[NORM_MEAN], dvariance = p->dy[NORM_VARIANCE], direct = NO_VALUE;
  if (p->dy[NORMALIZED].ptr) {
    Value dy = widened(b, p->dy[NORMALIZED]);
    Value inverse = build_inverse_deviation(b, op, result(op, NORM_VARIANCE));
    Value scale = times_gain(b, op, inverse);
    Value sum = build_reduce(b, "sum", dy, dims & ~varying, true);
    Value product = build_reduce(b, "sum", times(b, dy, centred), dims & ~varying, true);
    for (int i = 1; i < operand_count(op); i++) {
      Value terms = i == 1 ? times(b, product, inverse) : sum;
      p->dx[i] =
          build_cast(b, build_unbroadcast(b, terms, primal_shape(p, i)), dtype_of(operand(op, i)));
    }
    direct = times(b, dy, scale);
    sum = build_reduce(b, "sum", times(b, sum, scale), varying, true);
    product = build_reduce(b, "sum", times(b, product, scale), varying, true);
    product = times(b, times(b, product, inverse), inverse);
    dmean = plus(b, dmean, build_unary(b, OP_NEG, sum));
    dvariance = plus(b, dvariance, build_with_scalar(b, OP_MUL, product, -0.5));
  }
  Value count = build_term_count(b, op), rest = dmean.ptr ? over(b, dmean, count) : NO_VALUE;
  if (dvariance.ptr)
    rest = plus(b, times(b, centred, over(b, plus(b, dvariance, dvariance), count)), rest);
  p->dx[0] = build_broadcast(b, build_cast(b, plus(b, direct, rest), shape.type), shape);
}

// Moments

static bool describe_moments(RuleBuilder *r, Op op) {
  int rank = r->shapes[0].rank;
  if (!expect_float(r, 0) || !expect_kernel_type(r, 0) || !expect_dim(r, -1, rank) ||
      !expect_dims(r, rank))
    return false;
  unsigned dims = moment_dims(op, rank);
  if (!dims)
    return op_error(op, "needs a dimension");
  Shape rows = shape_reduced(shape_retyped(r->shapes[0], SHARDC_F32), dims, false);
  Factors factors = rule_factors(r, &r->shapes[0], 0);
  r->rule.combiner = COMBINE_MOMENTS;
  if (!expect_shape(r, 1, shape_appended(rows, MOMENTS)))
    return false;
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, factors_without(factors, dims));
  return true;
}

static void localize_moments(LocalOp *l) {
  Builder *b = l->b;
  const Layout *layout = l->layouts[0];
  unsigned dims = moment_dims(l->op, layout->rank);
  Value held = NO_VALUE, count = build_scalar(b, SHARDC_F32, 1);
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(dims >> dim & 1))
      continue;
    Value own = own_mask(l->positions, layout->dims[dim]);
    count = times(b, count,
                  own.ptr ? build_reduce(b, "sum", widened(b, own), 1, false)
                          : build_size(b, SHARDC_F32, padded_size(layout->dims[dim])));
    held = own.ptr ? both_masks(b, held, build_along(b, own, dim, layout->rank)) : held;
  }
  Value x = widened(b, mask_operand(l, 0, COMBINE_SUM));
  Value mean =
      over(b, build_reduce(b, "sum", x, dims, true), build_with_scalar(b, OP_MAX, count, 1));
  Value gaps = held.ptr ? kept_where(b, held, minus(b, x, mean)) : minus(b, x, mean);
  Value fields[] = {[MOMENT_COUNT] = build_broadcast(b, count, shape_of(b->program, mean)),
                    [MOMENT_MEAN] = mean,
                    [MOMENT_SQUARES] = build_reduce(b, "sum", times(b, gaps, gaps), dims, true)};
  l->results[0] = build_records(b, fields, MOMENTS, result_shape(b, l->op, 0));
}

const OpInfo norm_ops[] = {
    {OP_LAYER_NORM, 0, LOWER_RUNTIME, describe_layer_norm, .decompose = decompose_layer_norm,
     .split = split_layer_norm, .gradient = gradient_layer_norm},
    {OP_NORMALIZE, TRAIT_DIRECTS_GRADIENTS, LOWER_NEVER, describe_normalize,
     .expand = expand_normalize, .gradient = gradient_normalize},
    {OP_MOMENTS, 0, LOWER_RUNTIME, describe_moments, .localize = localize_moments},
    {0},
};
