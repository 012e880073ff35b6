// Cross-entropy and its backward op take their logits in any shape and float type.
#include "lib/folds/folds.h"
#include "lib/ops/build.h"
#include "lib/ops/lse.h"
#include "lib/ops/match.h"

// The forward op has any class weights in the place of LSE.
enum { LOGITS, TARGETS, LSE, GRAD, WEIGHTS, MAX_OPERANDS };

static bool absorb_flattening(Builder *b, Op op, Value *results) {
  Runs runs;
  Value logits = flattened_from(b->program, operand(op, 0), &runs);
  if (!logits.ptr || runs.from[runs.count - 1] != rank_of(logits) - 1)
    return false;
  Shape whole = shape_of(b->program, logits);
  Shape rows = shape_retyped(shape_reduced(whole, 1U << (whole.rank - 1), false), SHARDC_F32);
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
    results[i] = build_reshape(b, result(folded, i), shape_of(b->program, result(op, i)));
  return true;
}

// The kernels compute in f32 anyway, so the logits need no f32 copy, and nor does their gradient
// where it is narrowed again.
static bool absorb_widening(Builder *b, Op op, Value *results) {
  Op widening = plain_producer(operand(op, 0), OP_CAST);
  if (!widening.ptr || dtype_of(result(widening, 0)) != SHARDC_F32 ||
      !dtype_is_float(dtype_of(operand(widening, 0))))
    return false;
  Value operands[MAX_OPERANDS] = {operand(widening, 0)};
  for (int i = 1; i < operand_count(op); i++)
    operands[i] = operand(op, i);
  Shape shape = shape_of(b->program, result(op, 0));
  if (op_kind(op) == OP_CROSS_ENTROPY) {
    Shape shapes[] = {shape, shape_of(b->program, result(op, 1))};
    Op folded = rebuild_op(b, op, operands, operand_count(op), shapes);
    results[0] = result(folded, 0);
    results[1] = result(folded, 1);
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

bool fold_cross_entropy(Builder *b, Op op, Value *results) {
  return absorb_flattening(b, op, results) || absorb_widening(b, op, results);
}
