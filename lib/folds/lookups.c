// Gathers and scatters that have only one position to choose from, as in `x.take(0, axis=-1)` on a
// last dimension of size 1. They move no element, so they would only hide the ops around them.
#include "lib/folds/folds.h"
#include "lib/ops/equation.h"
#include "lib/ops/match.h"

#include <string.h>

// Whether every index is the scalar 0, into a dimension of size 1. If so, `kept` names the other
// dimensions of the first operand, and `shape` has their sizes.
static bool has_no_choice(Program *program, Op op, const Equation *equation, Term kept,
                          Shape *shape) {
  Shape input = shape_of(program, operand(op, 0));
  int next = operand_count(op) - (equation->count - 1);
  unsigned looked_up = 0;
  for (int dim = 0; dim < input.rank; dim++) {
    char letter = equation->inputs[0][dim];
    if (term_has(equation->output, letter)) {
      term_append(kept, letter);
      continue;
    }
    Value index = operand(op, next++);
    double number;
    if (input.dims[dim] != 1 || rank_of(index) || !plain_producer(index, OP_CONSTANT).ptr ||
        !is_uniform_constant(index, &number) || number != 0)
      return false;
    looked_up |= 1U << dim;
  }
  *shape = shape_reduced(input, looked_up, false);
  return strlen(kept) == strlen(equation->output); // or several updates land on each element
}

bool fold_gather(Builder *b, Op op, Value *results) {
  Equation equation = equation_of(op);
  Term kept = "";
  Shape shape;
  if (!has_no_choice(b->program, op, &equation, kept, &shape))
    return false;
  results[0] = build_aligned(b, build_reshape(b, operand(op, 0), shape), kept, equation.output);
  return true;
}

bool fold_scatter(Builder *b, Op op, Value *results) {
  Equation equation = equation_of(op);
  Term kept = "";
  Shape shape;
  bool sets = attr_is(op, "kind", "set");
  if (!(sets || attr_is(op, "kind", "sum")) ||
      !has_no_choice(b->program, op, &equation, kept, &shape))
    return false;
  Value updates = build_aligned(b, operand(op, 1), equation.output, equation.inputs[0]);
  results[0] = sets ? updates : build_binary(b, OP_ADD, operand(op, 0), updates);
  return true;
}
