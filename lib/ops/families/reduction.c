// Ops that run along dimensions: reduce, argmax and argsort.
#include "lib/kernel/accumulation.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/match.h"
#include "lib/ops/statistics.h"
#include "lib/sharding/layouts.h"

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

static bool describe_reduce(RuleBuilder *r, Op op) {
  int rank = r->shapes[0].rank;
  bool is_mean = attr_is(op, "kind", "mean");
  r->rule.combiner = is_mean ? COMBINE_SUM : combiner_parse(attr_string(op, "kind"));
  r->rule.separately = r->rule.combiner == COMBINE_SUM;
  Factors factors;
  return expect_choice(r, "kind", "sum mean product max min") && expect_dims(r, rank) &&
         expect_combinable(r) && (!is_mean || expect_float(r, 0)) &&
         describe_dropping(r, attr_dim_mask(op, rank), r->shapes[0].type, &factors);
}

static bool expand_mean(Builder *b, Op op, Value *results) {
  if (!attr_is(op, "kind", "mean"))
    return false;
  Shape shape = operand_shape(b, op, 0);
  unsigned dims = attr_dim_mask(op, shape.rank);
  Value sum = build_reduce(b, "sum", widened(b, operand(op, 0)), dims,
                           rank_of(result(op, 0)) == shape.rank);
  Value count =
      build_element_count(b, dtype_computed(shape.type), shape_reduced(shape, ~dims, false));
  results[0] = build_cast(b, over(b, sum, count), shape.type);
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
  Shape input = operand_shape(b, op, 0), shape = result_shape(b, op, 0);
  Value stats = build(b, OP_ARGMAX_STATS, VALUES(operand(op, 0)),
                      stats_shape(input, attr_dim(op, input.rank), SHARDC_I64, 2),
                      ATTRS(same_attr(op, "dim"), same_attr(op, "smallest")));
  results[0] = build_cast(b, stats_field(b, stats, 1, shape), shape.type);
  return true;
}

static bool describe_argmax_stats(RuleBuilder *r, Op op) {
  int rank = r->shapes[0].rank;
  r->rule.combiner = COMBINE_ARGMAX;
  return expect_dim(r, attr_int(op, "dim", 0), rank) &&
         describe_statistics(r, attr_dim(op, rank), SHARDC_I64, 2);
}

// Padding takes the worst value. It then loses even a tie, to the share's first element.
static void localize_argmax_stats(LocalOp *l) {
  Builder *b = l->b;
  Op op = l->op;
  int dim = attr_dim(op, l->layouts[0]->rank);
  const DimSharding *sharding = l->layouts[0]->dims[dim];
  bool smallest = attr_flag(op, "smallest");
  Combiner extremum = smallest ? COMBINE_MIN : COMBINE_MAX;
  Value x = mask_operand(l, 0, extremum), held = own_mask(l->positions, sharding);
  Value best = build_reduce(b, combiner_name(extremum), x, 1U << dim, false);
  Value key = build_cast(b, build_order_key(b, best, smallest), SHARDC_I64);
  Shape rows = shape_of(b->program, key), flat = {SHARDC_I64, 1, {shape_elements(&rows)}};
  Value none = build_integer(b, SHARDC_I64, INT64_MAX), index = build_broadcast(b, none, rows);
  if (padded_size(sharding) > 0)
    index = build(b, OP_ARGMAX, VALUES(x), rows,
                  ATTRS(same_attr(op, "dim"), same_attr(op, "smallest")));
  if (!dim_is_whole(sharding)) {
    index = build_take(b, own_indices(l->positions, sharding), 0, build_reshape(b, index, flat));
    index = build_reshape(b, index, rows);
  }
  if (held.ptr) {
    Value has_any = build_reduce(b, "max", held, 1, false);
    key = build_where(b, has_any, key, build_integer(b, SHARDC_I64, INT64_MIN));
    index = build_where(b, has_any, index, none);
  }
  l->results[0] = build_records(b, VALUES(key, index), result_shape(b, op, 0));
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
  return describe_parallel(r, shape, 1U << last);
}

// Folds

static bool sum_without_pad(Builder *b, Op op, Value *results) {
  Margins margins;
  if (!match_margins(b->program, operand(op, 0), &margins) || !attr_is(op, "kind", "sum") ||
      !(attr_dim_mask(op, rank_of(margins.inner)) >> margins.dim & 1))
    return false;
  Shape shape = result_shape(b, op, 0);
  results[0] = result(rebuild_op(b, op, VALUES(margins.inner), &shape), 0);
  return true;
}

static bool fold_reduce(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = result_shape(b, op, 0);
  unsigned mask = attr_dim_mask(op, from.rank);
  Shape kept = shape_reduced(from, mask, true);
  if (same_dims(&from, &kept)) {
    results[0] = build_reshape(b, x, to);
    return true;
  }
  // A loss sums over flattened tokens. Apart, each of their dimensions keeps its sharding.
  Value source = to.rank ? NO_VALUE : flattened_from(b->program, x, &(ReshapeRuns){0});
  if (source.ptr) {
    results[0] = build_reduce(b, attr_string(op, "kind"), source, ~0U, false);
    return true;
  }
  Ints dims = attr_ints(op, "dims");
  bool ordered = true;
  for (int i = 0; i < dims.count; i++)
    ordered &= dims.at[i] > (i ? dims.at[i - 1] : -1);
  if (ordered)
    return sum_without_pad(b, op, results);
  results[0] = build_reduce(b, attr_string(op, "kind"), x, mask, to.rank == from.rank);
  return true;
}

// Gradients

static void gradient_reduce(Pullback *p) {
  Builder *b = p->b;
  Value x = operand(p->op, 0);
  Shape shape = primal_shape(p, 0);
  unsigned mask = attr_dim_mask(p->op, shape.rank);
  Shape kept = shape_reduced(shape, mask, true);
  Value dx = build_reshape(b, p->dy[0], kept);
  if (attr_is(p->op, "kind", "mean")) {
    Value count =
        build_element_count(b, dtype_computed(shape.type), shape_reduced(shape, ~mask, false));
    dx = over(b, widened(b, dx), count);
  } else if (attr_is(p->op, "kind", "product")) {
    Multiplicand own = multiplicand_of(b, x);
    Multiplicand all = {build_reduce(b, "sum", own.is_zero, mask, true),
                        build_reduce(b, "product", own.nonzero, mask, true)};
    dx = times(b, widened(b, dx), product_of_others(b, all, own));
  } else if (!attr_is(p->op, "kind", "sum")) { // Ties share the gradient evenly.
    Value best = build_cast(b, build_reshape(b, result(p->op, 0), kept), shape.type);
    Value wins = equal_indicator(b, x, best);
    dx = times(b, wins, over(b, widened(b, dx), build_reduce(b, "sum", wins, mask, true)));
  }
  p->dx[0] = build_broadcast(b, build_cast(b, dx, shape.type), shape);
}

// Generated code: each item runs an inner nest of loops

static bool is_no_mean(Op op) {
  return !attr_is(op, "kind", "mean");
}

static Scalar reduce_element(Body *body, Op op, Position position, Scalar guard G_GNUC_UNUSED) {
  Reduced reduced = reduce_over(body, op, attr_dim_mask(op, rank_of(operand(op, 0))));
  body->malformed |= position != reduced.item;
  return round_to(body, dtype_of(result(op, 0)), accumulate_by_kind(body, op, S_REDUCE, &reduced));
}

// A signed integer that is larger for a better element. NaN is best, and the zeros are equal.
static Scalar order_key(Body *body, Scalar x, DType type, bool smallest) {
  Scalar key = x;
  if (dtype_is_float(type)) {
    Scalar bits = element_bits(body, dtype_computed(type), x);
    Scalar size = binary(body, S_AND, bits, identity_of(body, S_MIN, bits));
    key = choose(body, compare_with(body, LT, bits, 0), binary_with(body, S_MUL, size, -1), size);
  } else if (!dtype_is_signed(type)) {
    key = binary(body, S_XOR, x, identity_of(body, S_MAX, x));
  }
  if (smallest)
    key = binary_with(body, S_XOR, key, -1);
  if (dtype_is_float(type))
    key = choose(body, compare(body, NE, x, x), identity_of(body, S_MIN, key), key);
  return key;
}

static void argmax_root(Body *body, Op op) {
  int dim = attr_dim(op, rank_of(operand(op, 0)));
  Reduced reduced = reduce_over(body, op, 1U << dim);
  Scalar x = element(body, operand(op, 0), reduced_position(body, &reduced), NULL);
  Scalar key = order_key(body, x, reduced.layout->type, attr_flag(op, "smallest"));
  Scalar best = accumulate(body, S_REDUCE, S_MAX, key, reduced.nest);

  Scalar none = integer(body, I64, INT64_MAX), index = none;
  if (!extent_is(body_nest(body, reduced.nest)->size, 0))
    index = position_offset(body, to_whole(body, reduced.along, reduced.layout->dims[dim]));
  index = choose(body, compare(body, EQ, key, best), index, none);
  index = accumulate(body, S_REDUCE, S_MIN, index, reduced.nest);
  Scalar record[] = {choose(body, compare(body, EQ, index, none), integer(body, I64, INT64_MIN),
                            resize(body, I64, best, true)),
                     index};
  for (int i = 0; i < 2; i++) {
    Position field = digit(body, integer(body, I64, i), size_extent(body->program, 2));
    store_result(body, 0, ITEM_NEST, position_join(body, reduced.item, field), NULL, record[i]);
  }
}

const OpInfo reduction_ops[] = {
    {OP_REDUCE, 0, LOWER_GENERATED, describe_reduce, .expand = expand_mean, .fold = fold_reduce,
     .gradient = gradient_reduce,
     GENERATOR(ROLE_REDUCE, 1, .element = reduce_element, .accepts = is_no_mean)},
    {OP_ARGMAX, TRAIT_ALWAYS_SPLIT, LOWER_NEVER, describe_argmax, .split = split_argmax},
    {OP_ARGMAX_STATS, 0, LOWER_GENERATED, describe_argmax_stats, .localize = localize_argmax_stats,
     GENERATOR(ROLE_ROOT, 4, .root = argmax_root)},
    {OP_ARGSORT, 0, LOWER_RUNTIME, describe_argsort},
    {0},
};
