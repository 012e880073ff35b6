// Einsums absorb the changes of shape around them.
#include "lib/folds/folds.h"
#include "lib/ops/draft.h"

// The dimensions that were merged into `letter`, if every operand that has it agrees on them.
static bool merged_parts(const Draft *draft, char letter, Shape *parts) {
  Program *program = draft->b->program;
  parts->rank = 0;
  for (int i = 0; i < draft->count; i++) {
    int dim = term_find(draft->equation.inputs[i], letter);
    if (dim < 0)
      continue;
    Runs runs;
    Value source = flattened_from(program, draft->operands[i], &runs);
    // Merged features are heads that the result should not be split into again.
    if (!source.ptr || (dim == runs.count - 1 && term_has(draft->equation.output, letter)))
      return false;
    Shape from = shape_of(program, source), own = {from.type};
    for (int j = runs.from[dim]; j < runs.from[dim + 1]; j++)
      own.dims[own.rank++] = from.dims[j];
    if (own.rank == 1 || (parts->rank && !same_dims(parts, &own)))
      return false;
    *parts = own;
  }
  return strlen(draft->equation.output) + parts->rank - 1 <= MAX_RANK;
}

static bool unflatten_letter(Draft *draft, char letter) {
  Shape parts;
  Term added;
  if (!merged_parts(draft, letter, &parts) ||
      !fresh_letters(&draft->equation, parts.rank - 1, added))
    return false;
  for (int i = 0; i < draft->count; i++) {
    char *term = draft->equation.inputs[i];
    if (term_has(term, letter))
      draft->operands[i] = split_dim(draft->b, draft->operands[i], term_find(term, letter), &parts);
    insert_after(term, letter, added);
  }
  insert_after(draft->equation.output, letter, added);
  return true;
}

static bool absorb_operand(Draft *draft, int index) {
  char *term = draft->equation.inputs[index];
  if (absorb_transpose(term, &draft->operands[index], false) ||
      absorb_broadcast(draft, index, false))
    return true;
  bool reshaped = plain_producer(draft->operands[index], OP_RESHAPE).ptr;
  for (int dim = 0; reshaped && term[dim]; dim++)
    if (unflatten_letter(draft, term[dim]))
      return true;
  return false;
}

// A sum over letters that all operands have is part of the contraction.
static bool absorb_sum(Draft *draft, Op reduce) {
  char *output = draft->equation.output;
  unsigned mask = attr_dim_mask(reduce, (int)strlen(output));
  if (!attr_is(reduce, "kind", "sum"))
    return false;
  Term kept = "";
  for (int dim = 0; output[dim]; dim++)
    if (!(mask >> dim & 1))
      term_append(kept, output[dim]);
    else if (terms_with(&draft->equation, output[dim]) < draft->count)
      return false;
  memcpy(output, kept, sizeof kept);
  return true;
}

// An einsum that adds nothing up is a product, which fuses with its neighbours.
static bool multiply_instead(const Draft *draft, Value *results) {
  Builder *b = draft->b;
  const Equation *equation = &draft->equation;
  Term kept[2] = {"", ""};
  Shape shapes[2];
  for (int i = 0; i < 2; i++) {
    Shape shape = shape_of(b->program, draft->operands[i]);
    shapes[i] = (Shape){shape.type};
    for (int dim = 0; dim < shape.rank; dim++) {
      if (term_has(equation->output, equation->inputs[i][dim])) {
        term_append(kept[i], equation->inputs[i][dim]);
        shapes[i] = shape_appended(shapes[i], shape.dims[dim]);
      } else if (shape.dims[dim] != 1) {
        return false;
      }
    }
  }
  Value factors[2];
  for (int i = 0; i < 2; i++) {
    Value x = build_reshape(b, draft->operands[i], shapes[i]);
    x = build_aligned(b, x, kept[i], equation->output);
    factors[i] = build_cast(b, x, dtype_of(result(draft->op, 0)));
  }
  results[0] = build_binary(b, OP_MUL, factors[0], factors[1]);
  return true;
}

bool fold_einsum(Builder *b, Op op, Value *results) {
  Draft draft = draft_of(b, op);
  bool changed = false;
  for (int i = 0; i < draft.count && !changed; i++)
    changed = absorb_operand(&draft, i);

  Op transpose = plain_user(result(op, 0), OP_TRANSPOSE);
  Op reduce = plain_user(result(op, 0), OP_REDUCE);
  Op last = op;
  if (!changed && transpose.ptr) {
    permute_term(draft.equation.output, transpose, true);
    last = transpose;
  } else if (!changed && reduce.ptr && absorb_sum(&draft, reduce)) {
    last = reduce;
  } else if (!changed) {
    return pad_after_matmul(b, op, results) || multiply_instead(&draft, results);
  }
  Shape shape = draft_shape(&draft, draft.equation.output, 0);
  Value value = result(build_draft(&draft, &shape), 0);
  value = build_reshape(b, value, shape_of(b->program, result(last, 0)));
  if (last.ptr == op.ptr)
    results[0] = value;
  else
    replace_op(last, &value);
  return true;
}
