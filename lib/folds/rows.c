// Matmuls skip the rows that a slice drops or that a pad fills with zeros. So a model that takes
// the last token's logits, or shifts them against its targets, multiplies only what it keeps.
// Last dimensions are left alone: they are the weights', and often sharded.
#include "lib/folds/folds.h"
#include "lib/ops/build.h"
#include "lib/ops/draft.h"

enum { MAX_OPERANDS = 3, MAX_OPS_TO_MATMUL = 6 };

// The one dimension in which two shapes differ, unless it is the last; otherwise -1.
static int changed_row_dim(Program *program, Op op) {
  Shape from = shape_of(program, operand(op, 0)), to = shape_of(program, result(op, 0));
  int found = -1;
  for (int dim = 0; dim < to.rank; dim++)
    if (from.dims[dim] != to.dims[dim]) {
      if (found >= 0 || dim == to.rank - 1)
        return -1;
      found = dim;
    }
  return found;
}

static bool works_by_row(Op op) {
  return op_has(op, TRAIT_ELEMENTWISE) || op_kind(op) == OP_LAYER_NORM;
}

static bool comes_from_matmul(Value value, MlirBlock block, int steps) {
  Op op = defining_op(value);
  if (!op.ptr || is_annotated(op) || !mlirBlockEqual(mlirOperationGetBlock(op), block))
    return false;
  for (int i = 0; steps > 0 && works_by_row(op) && i < operand_count(op); i++)
    if (comes_from_matmul(operand(op, i), block, steps - 1))
      return true;
  return op_kind(op) == OP_EINSUM;
}

// The dimension of an operand that becomes `dim` of the result, or a negative number.
static int source_dim(Program *program, Op op, int index, int dim) {
  if (op_kind(op) == OP_EINSUM) {
    Equation equation = equation_of(op);
    return term_find(equation.inputs[index], equation.output[dim]);
  }
  Shape shape = shape_of(program, operand(op, index));
  dim -= rank_of(result(op, 0)) - shape.rank;
  return dim >= 0 && shape.dims[dim] == 1 ? -1 : dim;
}

bool slice_before_matmul(Builder *b, Op op, Value *results) {
  int dim = changed_row_dim(b->program, op);
  if (dim < 0 || attr_flag(op, "step") || !only_user(operand(op, 0)).ptr ||
      !comes_from_matmul(operand(op, 0), b->block, MAX_OPS_TO_MATMUL) ||
      shape_of(b->program, operand(op, 0)).dims[dim] == 1)
    return false;
  Op producer = defining_op(operand(op, 0));
  Shape shape = shape_of(b->program, result(op, 0));
  Value operands[MAX_OPERANDS];
  for (int i = 0; i < operand_count(producer); i++) {
    int from = source_dim(b->program, producer, i, dim);
    operands[i] = operand(producer, i);
    if (from >= 0)
      operands[i] =
          build_slice(b, operands[i], from, attr_ints(op, "start").at[dim], shape.dims[dim]);
  }
  results[0] = result(rebuild_op(b, producer, operands, operand_count(producer), &shape), 0);
  return true;
}

// Rows of zeros before and after `inner`.
typedef struct {
  Value inner;
  int dim;
  int64_t low, high;
} Margins;

static bool match_margins(Program *program, Value value, Margins *margins) {
  Op pad = zero_pad(value);
  int dim = pad.ptr ? changed_row_dim(program, pad) : -1;
  if (dim < 0 || padded_dims(pad) != 1U << dim || attr_ints(pad, "interior").at[dim])
    return false;
  *margins = (Margins){operand(pad, 0), dim, attr_ints(pad, "low").at[dim],
                       attr_ints(pad, "high").at[dim]};
  return margins->low >= 0 && margins->high >= 0;
}

static Value with_margins(Builder *b, Value x, int dim, const Margins *margins, Shape shape) {
  MlirContext context = b->program->context;
  int64_t low[MAX_RANK] = {0}, high[MAX_RANK] = {0};
  low[dim] = margins->low;
  high[dim] = margins->high;
  return build(b, OP_PAD, VALUES(x, build_scalar(b, shape.type, 0)), shape,
               ATTRS({"low", ints_attr(context, low, shape.rank)},
                     {"high", ints_attr(context, high, shape.rank)}));
}

bool pad_after_matmul(Builder *b, Op op, Value *results) {
  Margins margins;
  int padded = 0;
  while (padded < operand_count(op) && !match_margins(b->program, operand(op, padded), &margins))
    padded++;
  if (padded == operand_count(op))
    return false;
  Draft draft = draft_of(b, op);
  char letter = draft.equation.inputs[padded][margins.dim];
  Size rows = shape_of(b->program, margins.inner).dims[margins.dim];
  for (int i = 0; i < draft.count; i++) {
    int dim = term_find(draft.equation.inputs[i], letter);
    if (dim >= 0)
      draft.operands[i] =
          i == padded ? margins.inner : build_slice(b, draft.operands[i], dim, margins.low, rows);
  }
  Shape shape = draft_shape(&draft, draft.equation.output, 0);
  results[0] = result(build_draft(&draft, &shape), 0);
  int dim = term_find(draft.equation.output, letter);
  if (dim >= 0)
    results[0] = with_margins(b, results[0], dim, &margins, shape_of(b->program, result(op, 0)));
  return true;
}

bool pad_after_cast(Builder *b, Op op, Value *results) {
  Margins margins;
  if (!only_user(operand(op, 0)).ptr || !match_margins(b->program, operand(op, 0), &margins))
    return false;
  Shape shape = shape_of(b->program, result(op, 0));
  results[0] =
      with_margins(b, build_cast(b, margins.inner, shape.type), margins.dim, &margins, shape);
  return true;
}

bool sum_without_pad(Builder *b, Op op, Value *results) {
  Margins margins;
  if (!match_margins(b->program, operand(op, 0), &margins) || !attr_is(op, "kind", "sum") ||
      !(attr_dim_mask(op, rank_of(margins.inner)) >> margins.dim & 1))
    return false;
  Shape shape = shape_of(b->program, result(op, 0));
  results[0] = result(rebuild_op(b, op, VALUES(margins.inner), &shape), 0);
  return true;
}
