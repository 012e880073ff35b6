// Softmax and log-softmax, their backward ops, and the steps that all four split into.
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/statistics.h"

static bool is_backward(Op op) {
  OpKind kind = op_kind(op);
  return kind == OP_SOFTMAX_BACKWARD || kind == OP_LOG_SOFTMAX_BACKWARD ||
         kind == OP_SOFTMAX_BACKWARD_STATS || kind == OP_SOFTMAX_BACKWARD_FINISH;
}

static Shape softmax_stats_shape(Op op, Shape input) {
  return stats_shape(input, attr_dim(op, input.rank), SHARDC_F32, is_backward(op) ? 1 : 2);
}

// Every tensor is shaped like the input, except for `stats`, which is -1 where there are none.
static bool describe_rows(RuleBuilder *r, Op op, int stats) {
  Shape input = r->shapes[0];
  if (!expect_float(r, 0) || !expect_dim(r, attr_int(op, "dim", 0), MAX(input.rank, 1)))
    return false;
  int dim = attr_dim(op, input.rank);
  Factors factors = rule_factors(r, &input, 0);
  if (stats < 0 && input.rank > 0)
    rule_flag(r, factors.at[dim], FACTOR_STATISTIC);
  for (int tensor = 0; tensor <= r->rule.operands; tensor++) {
    if (!expect_shape(r, tensor, tensor == stats ? softmax_stats_shape(op, input) : input))
      return false;
    rule_map_leading(r, tensor, factors_without(factors, tensor == stats ? 1U << dim : 0));
  }
  return true;
}

static bool describe_softmax(RuleBuilder *r, Op op) {
  r->rule.statistic_bytes = (is_backward(op) ? 1 : 2) * sizeof(float);
  return describe_rows(r, op, -1);
}

static bool describe_stats(RuleBuilder *r, Op op) {
  r->rule.combiner = is_backward(op) ? COMBINE_SUM : COMBINE_SOFTMAX;
  return describe_rows(r, op, r->rule.operands) && expect_kernel_type(r, 0);
}

static bool describe_finish(RuleBuilder *r, Op op) {
  return describe_rows(r, op, r->rule.operands - 1) && expect_kernel_type(r, 0);
}

// The kernels want a dimension to run along, which a scalar lacks.
static bool expand_scalar(Builder *b, Op op, Value *results) {
  Shape scalar = result_shape(b, op, 0), vector = {scalar.type, 1, {1}};
  if (scalar.rank > 0)
    return false;
  Value operands[2] = {0};
  for (int i = 0; i < operand_count(op); i++)
    operands[i] = build_reshape(b, operand(op, i), vector);
  results[0] = build_reshape(
      b, build(b, op_kind(op), operands, 2, vector, ATTRS(same_attr(op, "dim"))), scalar);
  return true;
}

static bool split_softmax(Builder *b, Op op, Value *results) {
  bool backward = is_backward(op);
  bool is_log = op_kind(op) == OP_LOG_SOFTMAX || op_kind(op) == OP_LOG_SOFTMAX_BACKWARD;
  Attr attrs[] = {same_attr(op, "dim"),
                  {"log", flag_attr(b->program->context, is_log)},
                  same_attr(op, "keeps_infinity")};
  Shape shape = result_shape(b, op, 0);
  int count = operand_count(op);
  Value operands[3] = {operand(op, 0), optional_operand(op, 1)};
  operands[count] = build(b, backward ? OP_SOFTMAX_BACKWARD_STATS : OP_SOFTMAX_STATS, operands,
                          count, softmax_stats_shape(op, shape), attrs, backward ? 2 : 1);
  results[0] = build(b, backward ? OP_SOFTMAX_BACKWARD_FINISH : OP_SOFTMAX_FINISH, operands,
                     count + 1, shape, attrs, 3);
  return true;
}

static bool decompose_softmax(Builder *b, Op op, Value *results) {
  int dim = attr_dim(op, rank_of(operand(op, 0)));
  Value x = widened(b, operand(op, 0)), y;
  if (op_kind(op) == OP_SOFTMAX_BACKWARD) {
    Value g = widened(b, operand(op, 1));
    y = times(b, x, minus(b, g, build_reduce(b, "sum", times(b, x, g), 1U << dim, true)));
  } else if (op_kind(op) == OP_LOG_SOFTMAX_BACKWARD) {
    Value g = widened(b, operand(op, 1));
    y = minus(b, g,
              times(b, build_unary(b, OP_EXP, x), build_reduce(b, "sum", g, 1U << dim, true)));
  } else {
    Value max = shifting_max(b, x, dim), shifted = minus(b, x, max);
    Value powers = build_unary(b, OP_EXP, shifted),
          sum = build_reduce(b, "sum", powers, 1U << dim, true);
    if (attr_flag(op, "keeps_infinity"))
      sum = build_where(b, compared(b, max, "eq", INFINITY), max, sum);
    y = op_kind(op) == OP_SOFTMAX ? over(b, powers, sum)
                                  : minus(b, shifted, build_unary(b, OP_LOG, sum));
  }
  results[0] = build_cast(b, y, dtype_of(result(op, 0)));
  return true;
}

// Localization: the steps become plain ops

static void localize_stats(LocalOp *l) {
  Builder *b = l->b;
  unsigned along = 1U << attr_dim(l->op, l->layouts[0]->rank);
  Value x = widened(b, mask_operand(l, 0, COMBINE_MAX));
  Value max = build_reduce(b, "max", x, along, true);
  Value powers = build_unary(b, OP_EXP, minus(b, x, finite_or_zero(b, max)));
  l->results[0] = build_records(b, VALUES(max, build_reduce(b, "sum", powers, along, true)),
                                result_shape(b, l->op, 0));
}

// A field of the statistics, which broadcasts along the rows.
static Value row_statistic(const LocalOp *l, int field) {
  Shape shape = operand_shape(l->b, l->op, 0);
  return stats_field(l->b, operand(l->op, operand_count(l->op) - 1), field,
                     shape_reduced(shape, 1U << attr_dim(l->op, shape.rank), true));
}

static void localize_finish(LocalOp *l) {
  Builder *b = l->b;
  Value x = operand(l->op, 0), max = row_statistic(l, 0), sum = row_statistic(l, 1);
  if (!attr_flag(l->op, "keeps_infinity"))
    sum = build_where(b, compared(b, max, "eq", INFINITY), scalar_like(b, sum, NAN), sum);
  Value shifted = minus(b, widened(b, x), max);
  Value y = attr_flag(l->op, "log") ? minus(b, shifted, build_unary(b, OP_LOG, sum))
                                    : over(b, build_unary(b, OP_EXP, shifted), sum);
  l->results[0] = build_cast(b, y, dtype_of(x));
}

static void localize_backward_stats(LocalOp *l) {
  Builder *b = l->b;
  Value terms = widened(b, mask_operand(l, 1, COMBINE_SUM));
  if (!attr_flag(l->op, "log"))
    terms = times(b, terms, widened(b, mask_operand(l, 0, COMBINE_SUM)));
  Value sum = build_reduce(b, "sum", terms, 1U << attr_dim(l->op, rank_of(terms)), true);
  l->results[0] = build_records(b, VALUES(sum), result_shape(b, l->op, 0));
}

static void localize_backward_finish(LocalOp *l) {
  Builder *b = l->b;
  Value y = widened(b, operand(l->op, 0)), g = widened(b, operand(l->op, 1));
  Value sum = row_statistic(l, 0);
  Value dx = attr_flag(l->op, "log") ? minus(b, g, times(b, build_unary(b, OP_EXP, y), sum))
                                     : times(b, y, minus(b, g, sum));
  l->results[0] = build_cast(b, dx, dtype_of(result(l->op, 0)));
}

// Gradients

static void gradient_softmax(Pullback *p) {
  OpKind kind = op_kind(p->op) == OP_SOFTMAX ? OP_SOFTMAX_BACKWARD : OP_LOG_SOFTMAX_BACKWARD;
  p->dx[0] = build(p->b, kind, VALUES(result(p->op, 0), p->dy[0]), primal_shape(p, 0),
                   ATTRS(same_attr(p->op, "dim")));
}

static Value row_sum(const Pullback *p, Value x) {
  int rank = rank_of(x);
  return rank ? build_reduce(p->b, "sum", x, 1U << attr_dim(p->op, rank), true) : x;
}

// Of y * (g - sum(y * g)).
static void gradient_softmax_backward(Pullback *p) {
  Builder *b = p->b;
  Value y = operand(p->op, 0), g = operand(p->op, 1), dz = p->dy[0];
  Value weighted = row_sum(p, times(b, y, dz));
  p->dx[0] = minus(b, times(b, dz, minus(b, g, row_sum(p, times(b, y, g)))), times(b, g, weighted));
  p->dx[1] = times(b, y, minus(b, dz, weighted));
}

// Of g - exp(y) * sum(g).
static void gradient_log_softmax_backward(Pullback *p) {
  Builder *b = p->b;
  Value weighted = times(b, p->dy[0], build_unary(b, OP_EXP, operand(p->op, 0)));
  p->dx[0] = times(b, weighted, build_unary(b, OP_NEG, row_sum(p, operand(p->op, 1))));
  p->dx[1] = minus(b, p->dy[0], row_sum(p, weighted));
}

#define SPLITTING                                                                                  \
  LOWER_RUNTIME, describe_softmax, .expand = expand_scalar, .decompose = decompose_softmax,        \
      .split = split_softmax

const OpInfo softmax_ops[] = {
    {OP_SOFTMAX, TRAIT_UNIT_RANGE | TRAIT_NEVER_NEGATIVE, SPLITTING, .gradient = gradient_softmax,
     .overwrites = 1},
    {OP_LOG_SOFTMAX, 0, SPLITTING, .gradient = gradient_softmax, .overwrites = 1},
    {OP_SOFTMAX_BACKWARD, 0, SPLITTING, .gradient = gradient_softmax_backward, .overwrites = 3},
    {OP_LOG_SOFTMAX_BACKWARD, 0, SPLITTING, .gradient = gradient_log_softmax_backward,
     .overwrites = 3},
    {OP_SOFTMAX_STATS, 0, LOWER_RUNTIME, describe_stats, .localize = localize_stats},
    {OP_SOFTMAX_FINISH, 0, LOWER_RUNTIME, describe_finish, .localize = localize_finish,
     .overwrites = 1},
    {OP_SOFTMAX_BACKWARD_STATS, 0, LOWER_RUNTIME, describe_stats,
     .localize = localize_backward_stats},
    {OP_SOFTMAX_BACKWARD_FINISH, 0, LOWER_RUNTIME, describe_finish,
     .localize = localize_backward_finish, .overwrites = 3},
    {0},
};
