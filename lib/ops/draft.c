#include "lib/ops/draft.h"

#include "lib/ops/build.h"

EquationDraft draft_of(Builder *b, Op op) {
  EquationDraft draft = {b, op, equation_of(op)};
  draft.count = copy_operands(op, draft.operands);
  return draft;
}

Shape draft_shape(const EquationDraft *draft, const char *term, int result_index) {
  return term_shape(draft->b->program, &draft->equation, draft->operands, term,
                    dtype_of(result(draft->op, result_index)));
}

Op build_draft(const EquationDraft *draft, const Shape *shapes) {
  Program *program = draft->b->program;
  Op op = rebuild_op(draft->b, draft->op, draft->operands, draft->count, shapes);
  set_attr(op, "equation", string_attr(program->context, equation_text(program, &draft->equation)));
  return op;
}

int terms_with(const Equation *equation, char letter) {
  int count = 0;
  for (int i = 0; i < equation->count; i++)
    count += term_has(equation->inputs[i], letter);
  return count;
}

bool fresh_letters(const Equation *equation, int count, Term letters) {
  letters[0] = '\0';
  for (char letter = 'z'; letter >= 'a' && (int)strlen(letters) < count; letter--)
    if (!terms_with(equation, letter))
      term_append(letters, letter);
  return (int)strlen(letters) == count;
}

void insert_after(Term term, char letter, const char *letters) {
  char *place = strchr(term, letter);
  if (!place)
    return;
  size_t count = strlen(letters);
  memmove(place + 1 + count, place + 1, strlen(place + 1) + 1);
  memcpy(place + 1, letters, count); // NOLINT(bugprone-not-null-terminated-result)
}

Value split_dim(Builder *b, Value x, int dim, const Shape *parts) {
  Shape old = shape_of(b->program, x), shape = {old.type};
  for (int i = 0; i < old.rank; i++)
    for (int part = 0; part < (i == dim ? parts->rank : 1); part++)
      shape.dims[shape.rank++] = i == dim ? parts->dims[part] : old.dims[i];
  return build_reshape(b, x, shape);
}

bool keeps_last(Op transpose) {
  Ints dims = attr_ints(transpose, "dims");
  return dims.count && dims.at[dims.count - 1] == dims.count - 1;
}

void permute_term(Term term, Op transpose, bool forward) {
  Ints dims = attr_ints(transpose, "dims");
  Term old;
  memcpy(old, term, sizeof old);
  for (int i = 0; i < dims.count; i++)
    term[forward ? i : dims.at[i]] = old[forward ? dims.at[i] : i];
}

bool absorb_transpose(Term term, Value *value, bool last_must_stay) {
  Op transpose = plain_producer(*value, OP_TRANSPOSE);
  if (!transpose.ptr || (last_must_stay && !keeps_last(transpose)))
    return false;
  permute_term(term, transpose, false);
  *value = operand(transpose, 0);
  return true;
}

bool absorb_broadcast(EquationDraft *draft, int index, bool any) {
  Op broadcast = plain_producer(draft->operands[index], OP_BROADCAST);
  if (!broadcast.ptr)
    return false;
  Builder *b = draft->b;
  char *term = draft->equation.inputs[index];
  Shape whole = result_shape(b, broadcast, 0);
  Shape source = shape_aligned(operand_shape(b, broadcast, 0), whole.rank);
  unsigned dropped = 0;
  for (int dim = 0; dim < whole.rank; dim++) {
    bool shared =
        term_has(draft->equation.output, term[dim]) && terms_with(&draft->equation, term[dim]) > 1;
    if (source.dims[dim] == 1 && (any || (shared && whole.dims[dim] != 1)))
      dropped |= 1U << dim;
  }
  if (!dropped)
    return false;
  term_drop(term, dropped);
  Value small = build_reshape(b, operand(broadcast, 0), shape_reduced(source, dropped, false));
  draft->operands[index] = build_broadcast(b, small, shape_reduced(whole, dropped, false));
  return true;
}
