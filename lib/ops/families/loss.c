// Cross-entropy. The kernels give per-row statistics and the logits' gradient; class weights,
// smoothing and reductions are finished with ordinary ops on one value per row.
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/lookup.h"
#include "lib/ops/lse.h"
#include "lib/ops/match.h"
#include "lib/ops/statistics.h"
#include "lib/sharding/layouts.h"
#include "runtime/core/combine.h"

#include <math.h>

// The forward op has any class weights in the place of LSE.
enum { LOGITS, TARGETS, LSE, GRAD, WEIGHTS, MAX_OPERANDS };

static Value class_weights(Op op) {
  return optional_operand(op, op_kind(op) == OP_CROSS_ENTROPY_BACKWARD ? 4 : 2);
}

static Size class_count(Builder *b, Op op) {
  Shape logits = operand_shape(b, op, 0);
  return logits.dims[logits.rank - 1];
}

static int stat_count(Op op) {
  return attr_flag(op, "label_smoothing") ? LOSS_FIELDS : LOSS_GAPS;
}

static Shape loss_stats_shape(Op op, Shape logits) {
  return stats_shape(logits, logits.rank - 1, dtype_computed(logits.type), stat_count(op));
}

static Shape row_shape(const RuleBuilder *r, DType type) {
  return shape_reduced(shape_retyped(r->shapes[0], type), 1U << (r->shapes[0].rank - 1), false);
}

// Checks and maps the logits, the targets and the class weights, which are needed whole.
static bool describe_inputs(RuleBuilder *r, Op op, int class_flags, Factors *factors) {
  const Shape *logits = &r->shapes[0];
  if (!expect_float(r, 0) || !expect_dim(r, -1, logits->rank) || !expect_index(r, 1) ||
      !expect_shape(r, 1, row_shape(r, r->shapes[1].type)) ||
      !expect_choice(r, "reduction", "none sum mean"))
    return false;
  double smoothing = attr_float(op, "label_smoothing", 0);
  if (!(smoothing >= 0 && smoothing <= 1))
    return op_error(op, "label_smoothing must lie between 0 and 1");
  Shape weights = {dtype_computed(logits->type), 1, {logits->dims[logits->rank - 1]}};
  if (class_weights(op).ptr && !expect_shape(r, r->rule.operands - 1, weights))
    return false;
  *factors = rule_factors(r, logits, 0);
  rule_flag(r, factors->at[logits->rank - 1], FACTOR_CONTIGUOUS | class_flags);
  rule_map_leading(r, 0, *factors);
  rule_map_leading(r, 1, *factors);
  return true;
}

// The loss, or its gradient: one value per row or one in all, in f32 or the logits' type.
static bool describe_loss_value(RuleBuilder *r, int tensor, Factors factors) {
  DType wide = dtype_computed(r->shapes[0].type);
  DType type = r->shapes[tensor].type == wide ? wide : r->shapes[0].type;
  rule_map_leading(r, tensor, factors);
  return expect_shape(r, tensor,
                      attr_is(r->op, "reduction", "none") ? row_shape(r, type) : (Shape){type});
}

static bool describe_lse(RuleBuilder *r, int tensor, Factors factors) {
  Shape rows = row_shape(r, dtype_computed(r->shapes[0].type));
  if (!expect_shape(r, tensor,
                    expects_lse_record(r, tensor, rows.rank) ? lse_record_shape(rows) : rows))
    return false;
  factors.rank--;
  rule_map_leading(r, tensor, factors);
  return true;
}

static bool describe_cross_entropy(RuleBuilder *r, Op op) {
  int loss = r->rule.operands, lse = loss + 1;
  Factors factors;
  if (!describe_inputs(r, op, FACTOR_STATISTIC, &factors))
    return false;
  r->rule.statistic_bytes = stat_count(op) * (int64_t)sizeof(float);
  return expect_choice(r, "out_of_range", "error zero clamp fill") &&
         describe_loss_value(r, loss, factors) && describe_lse(r, lse, factors);
}

static bool describe_stats(RuleBuilder *r, Op op) {
  Factors factors;
  if (!describe_inputs(r, op, 0, &factors))
    return false;
  factors.rank--;
  rule_map_leading(r, r->rule.operands, factors);
  r->rule.combiner = COMBINE_LOSS;
  return expect_choice(r, "out_of_range", "error zero") &&
         expect_shape(r, r->rule.operands, loss_stats_shape(op, r->shapes[0]));
}

static bool describe_backward(RuleBuilder *r, Op op) {
  Factors factors;
  if (!describe_inputs(r, op, 0, &factors))
    return false;
  rule_map_leading(r, r->rule.operands, factors);
  if (attr_is(op, "out_of_range", "drop") &&
      (!attr_is(op, "reduction", "none") || class_weights(op).ptr ||
       attr_flag(op, "ignore_index") || attr_flag(op, "label_smoothing")))
    return op_error(op, "takes out_of_range \"drop\" only with reduction none and no other option");
  return expect_choice(r, "out_of_range", "error zero clamp fill drop") &&
         describe_lse(r, 2, factors) && describe_loss_value(r, 3, factors) &&
         expect_shape(r, r->rule.operands, r->shapes[0]);
}

// Masks are NO_VALUE where they hold for all.
static Value masked(Builder *b, Value mask, Value x, double otherwise) {
  return mask.ptr ? build_where(b, mask, x, scalar_like(b, x, otherwise)) : x;
}

static Value not_ignored(Builder *b, Op op) {
  if (!attr_flag(op, "ignore_index"))
    return NO_VALUE;
  return build_compare(b, "ne", build_cast(b, operand(op, 1), SHARDC_I64),
                       build_integer(b, SHARDC_I64, attr_int(op, "ignore_index", 0)));
}

static Value counted_rows(Builder *b, Op op, Size classes) {
  bool drops = attr_is(op, "out_of_range", "zero");
  return both_masks(b, not_ignored(b, op),
                    drops ? indices_in_range(b, operand(op, 1), classes) : NO_VALUE);
}

// The gather of each row's target: from that row's logits, or from one vector for all rows.
static Equation target_lookup(Value targets, bool per_row) {
  Equation equation = {2};
  for (int dim = 0; dim < rank_of(targets); dim++)
    equation.inputs[1][dim] = equation.output[dim] = (char)('a' + dim);
  if (per_row)
    term_extend(equation.inputs[0], equation.output);
  term_append(equation.inputs[0], 'z');
  return equation;
}

static Value weights_at(Builder *b, Value weights, Value targets, const char *out_of_range) {
  Equation equation = target_lookup(targets, false);
  return build_gather(b, equation_text(b->program, &equation), weights, VALUES(targets),
                      out_of_range);
}

static Value target_weights(Builder *b, Op op) {
  return weights_at(b, class_weights(op), operand(op, 1),
                    attr_is(op, "out_of_range", "clamp") ? "clamp" : "zero");
}

static Value sum_all(Builder *b, Value x) {
  return build_reduce(b, "sum", x, UINT32_MAX, false);
}

static Value mean_divisor(Builder *b, Op op) {
  Value counted = counted_rows(b, op, class_count(b, op));
  if (class_weights(op).ptr)
    return sum_all(b, masked(b, counted, target_weights(b, op), 0));
  if (counted.ptr)
    return build_cast(b, sum_all(b, build_cast(b, counted, SHARDC_I64)), wide_type(operand(op, 0)));
  return build_element_count(b, wide_type(operand(op, 0)), operand_shape(b, op, 1));
}

static Shape rows_of(Builder *b, Op op) {
  return shape_retyped(operand_shape(b, op, 1), wide_type(operand(op, 0)));
}

static bool is_record(Op op, Value lse) {
  return rank_of(lse) == rank_of(operand(op, 0));
}

static bool is_basic(Op op, Value loss, Value lse) {
  return attr_is(op, "reduction", "none") && dtype_of(loss) == wide_type(operand(op, 0)) &&
         is_record(op, lse) && !attr_is(op, "out_of_range", "clamp") &&
         !attr_is(op, "out_of_range", "fill");
}

// The op per row, with the attributes that the kernels know. `extra` follow the targets.
static Op build_basic(Builder *b, Op op, const Value *extra, int extra_count, const Shape *shapes,
                      int shape_count) {
  Value operands[5] = {operand(op, 0), operand(op, 1)};
  for (int i = 0; i < extra_count; i++)
    operands[2 + i] = extra[i];
  operands[2 + extra_count] = class_weights(op);
  Attr ignored = same_attr(op, "ignore_index"), out_of_range = same_attr(op, "out_of_range");
  if (attr_is(op, "out_of_range", "clamp")) { // a clamped index may not become the ignored one
    operands[1] =
        masked(b, not_ignored(b, op), clamp_indices(b, operands[1], class_count(b, op)), -1);
    ignored.value = NO_ATTR;
  }
  if (attr_is(op, "out_of_range", "clamp") || attr_is(op, "out_of_range", "fill"))
    out_of_range = text_attr(b, "out_of_range", "zero");
  return build_op(b, op_kind(op), operands, 5, shapes, shape_count,
                  ATTRS(text_attr(b, "reduction", "none"), ignored, out_of_range,
                        same_attr(op, "label_smoothing"), same_attr(op, "keeps_infinity")));
}

static bool expand_cross_entropy(Builder *b, Op op, Value *results) {
  if (is_basic(op, result(op, 0), result(op, 1)))
    return false;
  Shape rows = rows_of(b, op);
  Op basic = build_basic(b, op, NO_VALUES, SHAPES(rows, lse_record_shape(rows)));
  Value loss = result(basic, 0);
  if (attr_is(op, "out_of_range", "fill")) {
    Value bad = build_unary(b, OP_NOT, indices_in_range(b, operand(op, 1), class_count(b, op)));
    loss = build_where(b, both_masks(b, not_ignored(b, op), bad),
                       build_scalar(b, wide_type(operand(op, 0)), NAN), loss);
  }
  if (!attr_is(op, "reduction", "none"))
    loss = sum_all(b, loss);
  if (attr_is(op, "reduction", "mean"))
    loss = over(b, loss, mean_divisor(b, op));
  results[0] = build_cast(b, loss, dtype_of(result(op, 0)));
  results[1] =
      is_record(op, result(op, 1)) ? result(basic, 1) : build_plain_lse(b, result(basic, 1));
  return true;
}

static bool expand_backward(Builder *b, Op op, Value *results) {
  if (is_basic(op, operand(op, 3), operand(op, 2)))
    return false;
  Value lse = is_record(op, operand(op, 2)) ? operand(op, 2) : build_padded_lse(b, operand(op, 2));
  Value grad = widened(b, operand(op, 3));
  if (attr_is(op, "reduction", "mean"))
    grad = over(b, grad, mean_divisor(b, op));
  grad = build_broadcast(b, grad, rows_of(b, op));
  results[0] = result(build_basic(b, op, VALUES(lse, grad), SHAPES(result_shape(b, op, 0))), 0);
  return true;
}

// The mean over all classes of weight * (lse - logit).
static Value uniform_loss(Builder *b, Op op, Value stats, Value log_sum) {
  Shape rows = rows_of(b, op);
  Value sum = times(b, stats_field(b, stats, LOSS_WEIGHT, rows), log_sum);
  sum = plus(b, sum, stats_field(b, stats, LOSS_GAPS, rows));
  return over(b, sum, build_size(b, wide_type(operand(op, 0)), class_count(b, op)));
}

static bool split_cross_entropy(Builder *b, Op op, Value *results) {
  Shape rows = rows_of(b, op), column = shape_appended(rows, 1);
  Value stats =
      build(b, OP_CROSS_ENTROPY_STATS, VALUES(operand(op, 0), operand(op, 1), class_weights(op)),
            loss_stats_shape(op, operand_shape(b, op, 0)),
            ATTRS(same_attr(op, "ignore_index"), same_attr(op, "label_smoothing"),
                  same_attr(op, "out_of_range")));
  Value max = stats_field(b, stats, LOSS_MAX, rows);
  Value log_sum = build_unary(b, OP_LOG, stats_field(b, stats, LOSS_SUM, rows));
  if (!attr_flag(op, "keeps_infinity"))
    log_sum =
        masked(b, build_compare(b, "ne", max, build_scalar(b, wide_type(operand(op, 0)), INFINITY)),
               log_sum, NAN);
  // Subtracting first keeps a small loss exact beside large logits.
  Value gap = minus(b, max, stats_field(b, stats, LOSS_TARGET, rows));
  Value loss = plus(b, gap, log_sum);
  if (class_weights(op).ptr)
    loss = times(b, loss, target_weights(b, op));
  double smoothing = attr_float(op, "label_smoothing", 0);
  if (smoothing > 0) {
    Value uniform = uniform_loss(b, op, stats, log_sum);
    loss = plus(b, build_with_scalar(b, OP_MUL, loss, 1 - smoothing),
                build_with_scalar(b, OP_MUL, uniform, smoothing));
  }
  results[0] = masked(b, counted_rows(b, op, class_count(b, op)), loss, 0);
  results[1] =
      build_lse_record(b, build_reshape(b, max, column), build_reshape(b, log_sum, column));
  return true;
}

static Value all_class_weights(Builder *b, Op op, Size classes) {
  Shape shape = {wide_type(operand(op, 0)), 1, {classes}};
  return class_weights(op).ptr ? class_weights(op) : build_full(b, shape, 1);
}

// `weights` are those of the logits at hand. Those that are not `held` are -inf.
static Value build_stats(Builder *b, Op op, Value picked, Value weights, Value held) {
  Value x = widened(b, operand(op, 0));
  int last = rank_of(x) - 1;
  Value fields[LOSS_FIELDS] = {[LOSS_MAX] = shifting_max(b, x, last)};
  Value shifted = minus(b, x, finite_or_zero(b, fields[LOSS_MAX]));
  fields[LOSS_SUM] = build_reduce(b, "sum", build_unary(b, OP_EXP, shifted), 1U << last, true);
  fields[LOSS_TARGET] = widened(b, picked);
  if (stat_count(op) == LOSS_FIELDS) {
    Value gaps = masked(b, held, times(b, build_unary(b, OP_NEG, shifted), weights), 0);
    fields[LOSS_GAPS] = build_reduce(b, "sum", gaps, 1U << last, true);
    fields[LOSS_WEIGHT] =
        build_broadcast(b, sum_all(b, masked(b, held, weights, 0)), rows_of(b, op));
  }
  return build_records(b, fields, stat_count(op), result_shape(b, op, 0));
}

static bool decompose_stats(Builder *b, Op op, Value *results) {
  Value targets = masked(b, not_ignored(b, op), operand(op, 1), 0);
  Equation equation = target_lookup(targets, true);
  Value picked =
      build_gather(b, equation_text(b->program, &equation), operand(op, 0), VALUES(targets),
                   attr_is(op, "out_of_range", "zero") ? "zero" : "error");
  results[0] = build_stats(b, op, picked, all_class_weights(b, op, class_count(b, op)), NO_VALUE);
  return true;
}

static const DimSharding *class_sharding(const LocalOp *l) {
  return l->layouts[0]->dims[l->layouts[0]->rank - 1];
}

// Each row's, or 0 if another rank has it.
static Value target_logits(const LocalOp *l) {
  Value targets = operand(l->op, TARGETS);
  Equation equation = target_lookup(targets, true);
  return build_local_gather(l, &equation, operand(l->op, LOGITS), l->layouts[LOGITS], &targets);
}

static void localize_stats(LocalOp *l) {
  Builder *b = l->b;
  Op op = l->op;
  const DimSharding *classes = class_sharding(l);
  Value picked = target_logits(l);
  Value weights = build_take(b, all_class_weights(b, op, dim_size(classes)), 0,
                             own_indices(l->positions, classes));
  mask_operand(l, 0, COMBINE_MAX);
  l->results[0] = build_stats(b, op, picked, weights, own_mask(l->positions, classes));
}

// grad * (softmax * the sum of the shares - the shares), where a class's share is its weight times
// its part in the smoothed target. The logits at hand are those of `classes`, out of `count`.
static Value build_backward(Builder *b, Op op, Value classes, Size count, Value target_weight) {
  Shape column = shape_appended(rows_of(b, op), 1);
  Value targets = build_reshape(b, build_cast(b, operand(op, 1), SHARDC_I64), column);
  double smoothing = attr_float(op, "label_smoothing", 0);
  Value total =
      build_with_scalar(b, OP_MUL, build_reshape(b, target_weight, column), 1 - smoothing);
  Value shares = kept_where(b, build_compare(b, "eq", classes, targets), total);
  if (smoothing > 0) {
    Value part = scalar_over(b, smoothing, build_size(b, column.type, count));
    Value spread = times(b, all_class_weights(b, op, count), part);
    shares = plus(b, shares, build_take(b, spread, 0, classes));
    total = plus(b, total, sum_all(b, spread));
  }
  Value softmax = build_unary(b, OP_EXP, build_minus_lse(b, operand(op, 0), operand(op, 2)));
  Value dx = times(b, minus(b, times(b, softmax, total), shares),
                   build_reshape(b, operand(op, 3), column));
  Value counted = counted_rows(b, op, count);
  if (counted.ptr)
    dx = kept_where(b, build_reshape(b, counted, column), dx);
  return build_cast(b, dx, dtype_of(operand(op, 0)));
}

static bool decompose_backward(Builder *b, Op op, Value *results) {
  Size count = class_count(b, op);
  // Even without weights, this lookup is what reports a target out of range.
  Value weight = weights_at(b, all_class_weights(b, op, count),
                            masked(b, not_ignored(b, op), operand(op, 1), 0),
                            checks_indices(op) ? "error" : "clamp");
  results[0] = build_backward(b, op, build_count_up(b, count), count, weight);
  return true;
}

// The same without smoothing, in half as many passes over the logits, which counts on an engine
// that runs op by op. All but the target get exp(logit - lse) times one number per row.
static Value build_unsmoothed_backward(const LocalOp *l, Value classes, Value target_weight) {
  Builder *b = l->b;
  Op op = l->op;
  Shape column = shape_appended(rows_of(b, op), 1);
  Value logits = operand(op, LOGITS), targets = operand(op, TARGETS);
  Value share = build_reshape(b, times(b, target_weight, operand(op, GRAD)), column);
  Value lse = stats_field(b, operand(op, LSE), LSE_VALUE, column);
  Value remainder = stats_field(b, operand(op, LSE), LSE_REMAINDER, column);
  Value scale = over(b, share, build_unary(b, OP_EXP, remainder));
  Value dx[] = {logits,
                build_reshape(b, target_logits(l), column)}; // of the others, and the target
  for (int i = 0; i < 2; i++)
    dx[i] = times(b, build_unary(b, OP_EXP, minus(b, widened(b, dx[i]), lse)), scale);
  dx[1] = minus(b, dx[1], share);

  Value picks =
      build_compare(b, "eq", classes, build_reshape(b, build_cast(b, targets, SHARDC_I64), column));
  Value counted = counted_rows(b, op, dim_size(class_sharding(l)));
  if (counted.ptr) { // the other rows get a zero from dx[1] throughout
    counted = build_reshape(b, counted, column);
    picks = build_binary(b, OP_OR, picks, build_unary(b, OP_NOT, counted));
    dx[1] = kept_where(b, counted, dx[1]);
  }
  return build_where(b, picks, build_cast(b, dx[1], dtype_of(logits)),
                     build_cast(b, dx[0], dtype_of(logits)));
}

static void localize_backward(LocalOp *l) {
  Builder *b = l->b;
  Op op = l->op;
  Size count = dim_size(class_sharding(l));
  Value targets = operand(op, TARGETS), weight = build_full(b, rows_of(b, op), 1);
  if (class_weights(op).ptr && count > 0)
    weight = weights_at(b, class_weights(op), clamp_indices(b, targets, count), NULL);
  if (checks_indices(op))
    weight = masked(b, indices_in_range(b, targets, count), weight, NAN);
  Value classes = own_indices(l->positions, class_sharding(l));
  l->results[0] = attr_float(op, "label_smoothing", 0) > 0
                      ? build_backward(b, op, classes, count, weight)
                      : build_unsmoothed_backward(l, classes, weight);
}

static Domain target_domain(Program *program, Op op, int index) {
  Value logits = operand(op, 0);
  return index == 1 ? index_domain(program, logits, shape_of(program, logits).rank - 1)
                    : (Domain){0};
}

// Folds: both ops take their logits in any shape and float type

static bool absorb_flattening(Builder *b, Op op, Value *results) {
  ReshapeRuns runs;
  Value logits = flattened_from(b->program, operand(op, 0), &runs);
  if (!logits.ptr || runs.from[runs.count - 1] != rank_of(logits) - 1)
    return false;
  Shape whole = shape_of(b->program, logits);
  Shape rows =
      shape_retyped(shape_reduced(whole, 1U << (whole.rank - 1), false), wide_type(operand(op, 0)));
  Shape shapes[] = {rows, lse_record_shape(rows)};

  Value operands[MAX_OPERANDS] = {logits, build_reshape(b, operand(op, TARGETS), rows)};
  for (int i = LSE; i < operand_count(op); i++)
    operands[i] = operand(op, i);
  if (op_kind(op) == OP_CROSS_ENTROPY_BACKWARD) {
    operands[LSE] = build_reshape(b, operands[LSE], lse_record_shape(rows));
    operands[GRAD] = build_reshape(b, operands[GRAD], rows);
    shapes[0] = whole;
  }
  Op folded = rebuild_op(b, op, operands, operand_count(op), shapes);
  for (int i = 0; i < result_count(op); i++)
    results[i] = build_reshape(b, result(folded, i), result_shape(b, op, i));
  return true;
}

// The kernels compute in f32 anyway, so the logits need no f32 copy, and nor does their gradient
// where it is narrowed again.
static bool absorb_widening(Builder *b, Op op, Value *results) {
  Op widening = plain_producer(operand(op, 0), OP_CAST);
  if (!widening.ptr || dtype_of(result(widening, 0)) != SHARDC_F32 ||
      !dtype_has_kernels(dtype_of(operand(widening, 0))))
    return false;
  Value operands[MAX_OPERANDS] = {operand(widening, 0)};
  for (int i = 1; i < operand_count(op); i++)
    operands[i] = operand(op, i);
  Shape shape = result_shape(b, op, 0);
  if (op_kind(op) == OP_CROSS_ENTROPY) {
    Shape shapes[] = {shape, result_shape(b, op, 1)};
    copy_results(rebuild_op(b, op, operands, operand_count(op), shapes), results);
    return true;
  }
  Op narrowing = plain_user(result(op, 0), OP_CAST);
  shape.type = dtype_of(operands[0]);
  if (!narrowing.ptr || dtype_of(result(narrowing, 0)) != shape.type)
    return false;
  replace_op(narrowing,
             (Value[]){result(rebuild_op(b, op, operands, operand_count(op), &shape), 0)});
  return true;
}

static bool fold_cross_entropy(Builder *b, Op op, Value *results) {
  return absorb_flattening(b, op, results) || absorb_widening(b, op, results);
}

// Gradients

static Value loss_backward(const Pullback *p, const char *reduction, bool smooths,
                           const Value operands[5]) {
  Op op = p->op;
  return build(p->b, OP_CROSS_ENTROPY_BACKWARD, operands, 5, shape_of(p->b->program, operands[0]),
               ATTRS(text_attr(p->b, "reduction", reduction), same_attr(op, "ignore_index"),
                     {"label_smoothing", smooths ? attr(op, "label_smoothing") : NO_ATTR},
                     same_attr(op, "out_of_range")));
}

// Each class's share in each row's target, times `scale`. The backward op is the probabilities
// minus those shares, and an infinite log-sum-exp makes the probabilities zero.
static Value target_shares(const Pullback *p, Value logits, Value scale, bool smooths) {
  Builder *b = p->b;
  Shape rows = rows_of(b, p->op);
  Value negated = build_broadcast(b, build_unary(b, OP_NEG, scale), rows);
  return loss_backward(
      p, "none", smooths,
      (Value[5]){logits, operand(p->op, 1), build_full(b, rows, INFINITY), negated});
}

// A row's loss is the sum of weight * share * (lse - logit). A mean divides by the targets'
// weights.
static Value class_weight_gradient(const Pullback *p, Value lse) {
  Builder *b = p->b;
  Shape shape = primal_shape(p, 2);
  Value logits = widened(b, operand(p->op, 0)), dy = widened(b, p->dy[0]);
  Value shares = target_shares(p, logits, dy, true);
  Value terms = times(b, shares, build_unary(b, OP_NEG, build_minus_lse(b, logits, lse)));
  Value dw = build_unbroadcast(b, dropped_where(b, compared(b, shares, "eq", 0), terms), shape);
  if (!attr_is(p->op, "reduction", "mean"))
    return dw;
  Value counts =
      build_unbroadcast(b, target_shares(p, logits, scalar_like(b, dy, 1), false), shape);
  Value divisor = build_reduce(b, "sum", times(b, counts, operand(p->op, 2)), 1, false);
  return over(b, minus(b, dw, times(b, counts, times(b, dy, widened(b, result(p->op, 0))))),
              divisor);
}

static void gradient_cross_entropy(Pullback *p) {
  Builder *b = p->b;
  Op op = p->op;
  SavedLse saved = saved_lse(p, rank_of(operand(op, 0)));
  Value logits = operand(op, 0), lse = result(saved.op, 1);
  Value weights = class_weights(op);
  if (p->dy[0].ptr)
    p->dx[0] = loss_backward(p, attr_string(op, "reduction"), true,
                             (Value[]){logits, operand(op, 1), lse, p->dy[0], weights});
  if (p->dy[0].ptr && weights.ptr && p->wanted[2])
    p->dx[2] = class_weight_gradient(p, lse);
  if (saved.slope.ptr) {
    Value dx = times(b, build_unary(b, OP_EXP, build_minus_lse(b, logits, lse)), saved.slope);
    p->dx[0] = plus(b, p->dx[0], build_cast(b, dx, dtype_of(logits)));
  }
}

const OpInfo loss_ops[] = {
    {OP_CROSS_ENTROPY, TRAIT_ALWAYS_SPLIT, LOWER_NEVER, describe_cross_entropy,
     .expand = expand_cross_entropy, .decompose = split_cross_entropy, .split = split_cross_entropy,
     .fold = fold_cross_entropy, .gradient = gradient_cross_entropy, .domain = target_domain},
    {OP_CROSS_ENTROPY_STATS, 0, LOWER_RUNTIME, describe_stats, .decompose = decompose_stats,
     .localize = localize_stats, .domain = target_domain},
    {OP_CROSS_ENTROPY_BACKWARD, 0, LOWER_RUNTIME, describe_backward, .expand = expand_backward,
     .decompose = decompose_backward, .localize = localize_backward, .fold = fold_cross_entropy,
     .overwrites = 1, .domain = target_domain},
    {0},
};
