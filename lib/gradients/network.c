// Gradients of softmax, norms, embeddings and the loss.
#include "lib/gradients/formulas.h"
#include "lib/ops/lse.h"

#include <math.h>

bool gradient_softmax(Pullback *p) {
  OpKind kind = op_kind(p->op) == OP_SOFTMAX ? OP_SOFTMAX_BACKWARD : OP_LOG_SOFTMAX_BACKWARD;
  p->dx[0] = build(p->b, kind, VALUES(result(p->op, 0), p->dy[0]), operand_shape(p, 0),
                   ATTRS({"dim", attr(p->op, "dim")}));
  return true;
}

static Value row_sum(const Pullback *p, Value x) {
  int rank = rank_of(x);
  return rank ? build_reduce(p->b, "sum", x, 1U << attr_dim(p->op, rank), true) : x;
}

// Of y * (g - sum(y * g)).
bool gradient_softmax_backward(Pullback *p) {
  Builder *b = p->b;
  Value y = operand(p->op, 0), g = operand(p->op, 1), dz = p->dy[0];
  Value weighted = row_sum(p, times(b, y, dz));
  p->dx[0] = minus(b, times(b, dz, minus(b, g, row_sum(p, times(b, y, g)))), times(b, g, weighted));
  p->dx[1] = times(b, y, minus(b, dz, weighted));
  return true;
}

// Of g - exp(y) * sum(g).
bool gradient_log_softmax_backward(Pullback *p) {
  Builder *b = p->b;
  Value weighted = times(b, p->dy[0], build_unary(b, OP_EXP, operand(p->op, 0)));
  p->dx[0] = times(b, weighted, build_unary(b, OP_NEG, row_sum(p, operand(p->op, 1))));
  p->dx[1] = minus(b, p->dy[0], row_sum(p, weighted));
  return true;
}

static Value row_mean(Builder *b, Value x) {
  return build_reduce(b, "mean", x, 1U << (rank_of(x) - 1), true);
}

bool gradient_layer_norm(Pullback *p) {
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
    p->dx[i] = build_cast(b, build_unbroadcast(b, terms, operand_shape(p, i)), type);
  }
  return true;
}

bool gradient_embedding(Pullback *p) {
  p->dx[0] =
      build(p->b, OP_EMBEDDING_BACKWARD, VALUES(p->dy[0], operand(p->op, 1)), operand_shape(p, 0),
            ATTRS({"padding_idx", attr(p->op, "padding_idx")},
                  {"out_of_range", reversed_range_policy(p->op, "drop")}));
  return true;
}

bool gradient_embedding_backward(Pullback *p) {
  Builder *b = p->b;
  Value table = p->dy[0];
  Shape shape = shape_of(b->program, table), rows = operand_shape(p, 0);
  if (!mlirAttributeIsNull(attr(p->op, "padding_idx"))) {
    Value row = build_iota(b, (Shape){SHARDC_I64, 2, {shape.dims[0], 1}}, 0);
    Value padding = build_integer(b, SHARDC_I64, attr_int(p->op, "padding_idx", 0));
    table = dropped_where(b, build_compare(b, "eq", row, padding), table);
  }
  Value found =
      build(b, OP_EMBEDDING, VALUES(table, operand(p->op, 1)), shape_retyped(rows, shape.type),
            ATTRS({"out_of_range", reversed_range_policy(p->op, "zero")}));
  p->dx[0] = build_cast(b, found, rows.type);
  return true;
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

static Value loss_backward(const Pullback *p, const char *reduction, bool smooths,
                           const Value operands[5]) {
  Op op = p->op;
  return build(
      p->b, OP_CROSS_ENTROPY_BACKWARD, operands, 5, shape_of(p->b->program, operands[0]),
      ATTRS({"reduction", string_attr(p->b->program->context, reduction)},
            {"ignore_index", attr(op, "ignore_index")},
            {"label_smoothing", smooths ? attr(op, "label_smoothing") : (MlirAttribute){0}},
            {"out_of_range", attr(op, "out_of_range")}));
}

// Each class's share in each row's target, times `scale`. The backward op is the probabilities
// minus those shares, and an infinite log-sum-exp makes the probabilities zero.
static Value target_shares(const Pullback *p, Value logits, Value scale, bool smooths) {
  Builder *b = p->b;
  Shape rows = shape_retyped(operand_shape(p, 1), SHARDC_F32);
  Value negated = build_broadcast(b, build_unary(b, OP_NEG, scale), rows);
  return loss_backward(
      p, "none", smooths,
      (Value[5]){logits, operand(p->op, 1), build_full(b, rows, INFINITY), negated});
}

// A row's loss is the sum of weight * share * (lse - logit). A mean divides by the targets'
// weights.
static Value class_weight_gradient(const Pullback *p, Value lse) {
  Builder *b = p->b;
  Shape shape = operand_shape(p, 2);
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

bool gradient_cross_entropy(Pullback *p) {
  Builder *b = p->b;
  Op op = p->op;
  SavedLse saved = saved_lse(p, rank_of(operand(op, 0)));
  Value logits = operand(op, 0), lse = result(saved.op, 1);
  Value weights = operand_count(op) > 2 ? operand(op, 2) : NO_VALUE;
  if (p->dy[0].ptr)
    p->dx[0] = loss_backward(p, attr_string(op, "reduction"), true,
                             (Value[]){logits, operand(op, 1), lse, p->dy[0], weights});
  if (p->dy[0].ptr && weights.ptr && p->wanted[2])
    p->dx[2] = class_weight_gradient(p, lse);
  if (saved.slope.ptr) {
    Value dx = times(b, build_unary(b, OP_EXP, build_minus_lse(b, logits, lse)), saved.slope);
    p->dx[0] = plus(b, p->dx[0], build_cast(b, dx, dtype_of(logits)));
  }
  return true;
}
