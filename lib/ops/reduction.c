// Ops that run along dimensions: reduce, argmax, scan and argsort.
#include "lib/ops/families.h"

Shape stats_shape(Shape shape, int dim, DType type, Size record) {
  return shape_appended(shape_reduced(shape_retyped(shape, type), 1U << dim, false), record);
}

Value stats_field(Builder *b, Value stats, int field, Shape shape) {
  return build_reshape(b, build_slice(b, stats, rank_of(stats) - 1, field, 1), shape);
}

// The result drops the dimensions or keeps them with size 1, as its rank says.
static bool describe_dropping(RuleBuilder *r, unsigned dims, DType type, Factors *factors) {
  bool keep = r->out->rank == r->shapes[0].rank;
  *factors = rule_factors(r, &r->shapes[0], 0);
  if (!expect_shape(r, 1, shape_reduced(shape_retyped(r->shapes[0], type), dims, keep)))
    return false;
  rule_map_leading(r, 0, *factors);
  rule_map_leading(r, 1, factors_without(*factors, keep ? 0 : dims));
  return true;
}

static bool expect_combinable(RuleBuilder *r, Op op) {
  return r->shapes[0].type != SHARDC_I1 || attr_is(op, "kind", "max") ||
         attr_is(op, "kind", "min") || op_error(op, "takes i1 only for max and min");
}

static bool describe_reduce(RuleBuilder *r, Op op) {
  int rank = r->shapes[0].rank;
  bool is_mean = attr_is(op, "kind", "mean");
  r->rule.combiner = is_mean ? COMBINE_SUM : combiner_parse(attr_string(op, "kind"));
  r->rule.separately = r->rule.combiner == COMBINE_SUM;
  Factors factors;
  return expect_choice(r, "kind", "sum mean product max min") && expect_dims(r, rank) &&
         expect_combinable(r, op) && (!is_mean || expect_float(r, 0)) &&
         describe_dropping(r, attr_dim_mask(op, rank), r->shapes[0].type, &factors);
}

static bool expand_mean(Builder *b, Op op, Value *results) {
  if (!attr_is(op, "kind", "mean"))
    return false;
  Shape shape = shape_of(b->program, operand(op, 0));
  unsigned dims = attr_dim_mask(op, shape.rank);
  Value sum = build_reduce(b, "sum", build_cast(b, operand(op, 0), SHARDC_F32), dims,
                           rank_of(result(op, 0)) == shape.rank);
  Value count = build_element_count(b, SHARDC_F32, shape_reduced(shape, ~dims, false));
  results[0] = build_cast(b, build_binary(b, OP_DIV, sum, count), shape.type);
  return true;
}

static bool describe_argmax(RuleBuilder *r, Op op) {
  int rank = r->shapes[0].rank;
  Factors factors;
  if (!expect_dim(r, attr_int(op, "dim", 0), rank) || !expect_index(r, 1) ||
      !describe_dropping(r, 1U << attr_dim(op, rank), r->out->type, &factors))
    return false;
  rule_flag(r, factors.at[attr_dim(op, rank)], FACTOR_STATISTIC);
  r->rule.statistic_bytes = 2 * sizeof(int64_t);
  return true;
}

static bool split_argmax(Builder *b, Op op, Value *results) {
  Shape input = shape_of(b->program, operand(op, 0)), shape = shape_of(b->program, result(op, 0));
  Value stats = build(b, OP_ARGMAX_STATS, VALUES(operand(op, 0)),
                      stats_shape(input, attr_dim(op, input.rank), SHARDC_I64, 2),
                      ATTRS(same_attr(op, "dim"), same_attr(op, "smallest")));
  results[0] = build_cast(b, stats_field(b, stats, 1, shape), shape.type);
  return true;
}

static bool describe_argmax_stats(RuleBuilder *r, Op op) {
  const Shape *input = &r->shapes[0];
  int dim = attr_dim(op, input->rank);
  if (!expect_dim(r, attr_int(op, "dim", 0), input->rank) ||
      !expect_shape(r, 1, stats_shape(*input, dim, SHARDC_I64, 2)))
    return false;
  Factors factors = rule_factors(r, input, 0);
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, factors_without(factors, 1U << dim));
  r->rule.combiner = COMBINE_ARGMAX;
  return true;
}

static bool describe_along(RuleBuilder *r, int dim, Shape shape) {
  Factors factors = rule_factors(r, &shape, 1U << dim);
  rule_map_leading(r, 0, factors);
  rule_map_leading(r, 1, factors);
  return expect_shape(r, 1, shape);
}

static bool describe_scan(RuleBuilder *r, Op op) {
  r->rule.separately = attr_is(op, "kind", "sum");
  return expect_choice(r, "kind", "sum product max min") && expect_combinable(r, op) &&
         expect_dim(r, attr_int(op, "dim", 0), r->shapes[0].rank) &&
         describe_along(r, attr_dim(op, r->shapes[0].rank), r->shapes[0]);
}

static bool describe_argsort(RuleBuilder *r, Op op) {
  Shape shape = shape_retyped(r->shapes[0], SHARDC_I32);
  int last = shape.rank - 1;
  if (!expect_dim(r, -1, shape.rank))
    return false;
  if (size_max(r->program, shape.dims[last]) > INT32_MAX)
    return op_error(op, "sorts at most 2^31 - 1 elements per row");
  if (r->out->rank == shape.rank &&
      size_max(r->program, r->out->dims[last]) <= size_min(r->program, shape.dims[last]))
    shape.dims[last] = r->out->dims[last];
  return describe_along(r, last, shape);
}

const OpInfo reduction_ops[] = {
    {OP_REDUCE, 0, LOWER_GENERATED, describe_reduce, .expand = expand_mean, .fold = fold_reduce,
     .gradient = gradient_reduce, .generator = &reduce_generator},
    {OP_ARGMAX, TRAIT_ALWAYS_SPLIT, LOWER_NEVER, describe_argmax, .split = split_argmax},
    {OP_ARGMAX_STATS, 0, LOWER_GENERATED, describe_argmax_stats,
     .generator = &argmax_stats_generator},
    {OP_SCAN, 0, LOWER_GENERATED, describe_scan, .gradient = gradient_scan,
     .generator = &scan_generator},
    {OP_ARGSORT, 0, LOWER_RUNTIME, describe_argsort},
    {0},
};
