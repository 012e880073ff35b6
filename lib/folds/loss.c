// Cross-entropy and its backward op take their rows in any shape, so flattening them is needless.
#include "lib/folds/folds.h"
#include "lib/folds/match.h"
#include "lib/ir/rebuild.h"

bool fold_cross_entropy(Builder *b, Op op, Value *results) {
  Runs runs;
  Value logits = flattened_from(b->program, operand(op, 0), &runs);
  if (!logits.ptr || runs.from[runs.count - 1] != rank_of(logits) - 1)
    return false;
  Shape whole = shape_of(b->program, logits);
  Shape rows = shape_reduced(whole, 1U << (whole.rank - 1), false);

  // After the logits come the targets, for the backward op its lse and grad, and then any weights.
  bool backward = op_kind(op) == OP_CROSS_ENTROPY_BACKWARD;
  Value operands[5] = {logits};
  for (int i = 1; i < operand_count(op); i++) {
    bool per_row = i < (backward ? 4 : 2) && rank_of(operand(op, i));
    operands[i] = per_row ? build_reshape(b, operand(op, i), rows) : operand(op, i);
  }
  Shape shapes[2];
  for (int i = 0; i < result_count(op); i++) {
    Shape old = shape_of(b->program, result(op, i));
    shapes[i] = old.rank ? shape_retyped(backward ? whole : rows, old.type) : old;
  }
  Op folded = build_like(b, op, operands, operand_count(op), shapes);
  for (int i = 0; i < result_count(op); i++)
    results[i] = build_reshape(b, result(folded, i), shape_of(b->program, result(op, i)));
  return true;
}
