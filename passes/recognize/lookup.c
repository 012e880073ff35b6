// Finds batch dimensions and embeddings among gathers and scatters.
#include "lib/ops/draft.h"
#include "passes/recognize/rules.h"

#include <string.h>

// In x[arange(n), t] the first index is a batch dimension, which can stay sharded at no cost:
// "nc,r,r->r" becomes "rc,r->r".
Value diagonal_rule(Builder *b, View root) {
  EquationDraft draft = draft_of(b, view_op(root));
  Equation *e = &draft.equation;
  Value *operands = draft.operands + draft.count - e->count; // by term, but for the first
  Shape input = operand_shape(b, draft.op, 0), shape = shape_of(b->program, root.value);
  for (int dim = 0, i = 0; dim < input.rank && e->count > 2; dim++) {
    if (term_has(e->output, e->inputs[0][dim]))
      continue;
    i++;
    View index = view_as(b->program, operands[i], e->inputs[i]);
    char letter = position_letter(index);
    if (!letter || term_has(e->inputs[0], letter) ||
        view_row(index, term_find(index.dims, letter)).size != input.dims[dim])
      continue;
    // The other indices have to carry the dimensions that only this one had.
    for (const char *own = e->inputs[i]; *own; own++)
      if (*own != letter && !term_has(e->inputs[i == 1 ? 2 : 1], *own))
        return NO_VALUE;
    e->inputs[0][dim] = letter;
    draft.count--;
    memmove(e->inputs[i], e->inputs[i + 1], (--e->count - i) * sizeof(Term));
    memmove(&operands[i], &operands[i + 1], (e->count - i) * sizeof(Value));
    Op paired = build_draft(&draft, &shape);
    Value further = diagonal_rule(b, view_of(b->program, result(paired, 0)));
    return further.ptr ? further : result(paired, 0);
  }
  return NO_VALUE;
}

// "vd,bs->bsd", on floats. A single row, such as a loop takes, is left to be fused with its user.
static bool takes_rows(Program *program, Op op) {
  Shape indices = shape_of(program, operand(op, operand_count(op) - 1));
  Equation equation = equation_of(op);
  const char *table = equation.inputs[0];
  size_t index_rank = strlen(equation.inputs[1]);
  return equation.count == 2 && is_index_type(indices.type) && shape_elements(&indices) != 1 &&
         strlen(table) == 2 && dtype_is_float(dtype_of(result(op, 0))) &&
         strncmp(equation.output, equation.inputs[1], index_rank) == 0 &&
         strcmp(equation.output + index_rank, table + 1) == 0;
}

Value embedding_rule(Builder *b, View root) {
  Op op = view_op(root);
  if (!takes_rows(b->program, op))
    return NO_VALUE;
  return build(b, OP_EMBEDDING, VALUES(operand(op, 0), operand(op, 1)),
               shape_of(b->program, root.value), ATTRS(same_attr(op, "out_of_range")));
}

Value embedding_backward_rule(Builder *b, View root) {
  Op op = view_op(root);
  if (!attr_is(op, "kind", "sum") || !takes_rows(b->program, op) ||
      !view_equals(view_of(b->program, operand(op, 0)), 0))
    return NO_VALUE;
  return build(b, OP_EMBEDDING_BACKWARD, VALUES(operand(op, 1), operand(op, 2)),
               shape_of(b->program, root.value), ATTRS(same_attr(op, "out_of_range")));
}
