// Einsum and attention name their dimensions, so their equations can absorb changes of shape.
#include "lib/folds/folds.h"
#include "lib/folds/match.h"
#include "lib/ir/rebuild.h"
#include "lib/ops/equation.h"

#include <string.h>

// An op's equation and operands while they are being edited.
typedef struct {
  Builder *b;
  Op op;
  Equation equation;
  Value operands[MAX_TERMS];
  int count;
} Draft;

static Draft draft_of(Builder *b, Op op) {
  Draft draft = {b, op, equation_of(op), .count = operand_count(op)};
  for (int i = 0; i < draft.count; i++)
    draft.operands[i] = operand(op, i);
  return draft;
}

static Shape draft_shape(const Draft *draft, const char *term, int result_index) {
  return term_shape(draft->b->program, &draft->equation, draft->operands, term,
                    dtype_of(result(draft->op, result_index)));
}

static Op build_draft(const Draft *draft, const Shape *shapes) {
  Program *program = draft->b->program;
  Op op = build_like(draft->b, draft->op, draft->operands, draft->count, shapes);
  set_attr(op, "equation", string_attr(program->context, equation_text(program, &draft->equation)));
  return op;
}

static int terms_with(const Equation *equation, char letter) {
  int count = 0;
  for (int i = 0; i < equation->count; i++)
    count += term_has(equation->inputs[i], letter);
  return count;
}

// Fills `letters` with `count` letters that the equation lacks, if there are that many.
static bool fresh_letters(const Equation *equation, int count, Term letters) {
  letters[0] = '\0';
  for (char letter = 'z'; letter >= 'a' && (int)strlen(letters) < count; letter--)
    if (!terms_with(equation, letter))
      term_append(letters, letter);
  return (int)strlen(letters) == count;
}

static void insert_after(Term term, char letter, const char *letters) {
  char *place = strchr(term, letter);
  if (!place)
    return;
  size_t count = strlen(letters);
  memmove(place + 1 + count, place + 1, strlen(place + 1) + 1);
  memcpy(place + 1, letters, count); // NOLINT(bugprone-not-null-terminated-result)
}

// Reshapes x so that the dimensions of `parts` take the place of `dim`.
static Value split_dim(Builder *b, Value x, int dim, const Shape *parts) {
  Shape old = shape_of(b->program, x), shape = {old.type};
  for (int i = 0; i < old.rank; i++)
    for (int part = 0; part < (i == dim ? parts->rank : 1); part++)
      shape.dims[shape.rank++] = i == dim ? parts->dims[part] : old.dims[i];
  return build_reshape(b, x, shape);
}

static bool keeps_last(Op transpose) {
  Ints dims = attr_ints(transpose, "dims");
  return dims.count && dims.at[dims.count - 1] == dims.count - 1;
}

// Turns the term of a transpose's result into that of its operand, or `forward` the reverse.
static void permute_term(Term term, Op transpose, bool forward) {
  Ints dims = attr_ints(transpose, "dims");
  Term old;
  memcpy(old, term, sizeof old);
  for (int i = 0; i < dims.count; i++)
    term[forward ? i : dims.at[i]] = old[forward ? dims.at[i] : i];
}

static bool absorb_transpose(Term term, Value *value, bool last_must_stay) {
  Op transpose = plain_producer(*value, OP_TRANSPOSE);
  if (!transpose.ptr || (last_must_stay && !keeps_last(transpose)))
    return false;
  permute_term(term, transpose, false);
  *value = operand(transpose, 0);
  return true;
}

// Drops from an operand the letters along which it is only repeated, if the output and another
// operand have them, or with `any` in every case.
static bool absorb_broadcast(Draft *draft, int index, bool any) {
  Op broadcast = plain_producer(draft->operands[index], OP_BROADCAST);
  if (!broadcast.ptr)
    return false;
  Builder *b = draft->b;
  char *term = draft->equation.inputs[index];
  Shape whole = shape_of(b->program, result(broadcast, 0));
  Shape source = shape_aligned(shape_of(b->program, operand(broadcast, 0)), whole.rank);
  unsigned dropped = 0;
  Term kept = "";
  for (int dim = 0; dim < whole.rank; dim++) {
    bool shared =
        term_has(draft->equation.output, term[dim]) && terms_with(&draft->equation, term[dim]) > 1;
    if (source.dims[dim] == 1 && (any || (shared && whole.dims[dim] != 1)))
      dropped |= 1U << dim;
    else
      term_append(kept, term[dim]);
  }
  if (!dropped)
    return false;
  memcpy(term, kept, sizeof kept);
  Value small = build_reshape(b, operand(broadcast, 0), shape_reduced(source, dropped, false));
  draft->operands[index] = build_broadcast(b, small, shape_reduced(whole, dropped, false));
  return true;
}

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
  if (!attr_is(reduce, "kind", "sum") || draft->count < 2 ||
      dtype_of(result(reduce, 0)) != dtype_of(operand(reduce, 0)))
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
    return false;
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

// Attention's operands are q, k, v, any mask and offset, and for the backward op these three.
enum { QUERY, KEY, VALUE, MASK };
enum { SAVED_OUTPUT = -3, SAVED_LSE = -2, OUTPUT_GRADIENT = -1 };

static bool is_backward(Op op) {
  return op_kind(op) == OP_ATTENTION_BACKWARD;
}

static void row_term(const Equation *equation, Term term) {
  memcpy(term, equation->output, sizeof(Term));
  term[strlen(term) - 1] = '\0';
}

static void result_term(const Draft *draft, const Equation *equation, int index, Term term) {
  if (!is_backward(draft->op) && index == 1)
    row_term(equation, term);
  else
    memcpy(term, is_backward(draft->op) ? equation->inputs[index] : equation->output, sizeof(Term));
}

static Op build_attention(const Draft *draft) {
  Shape shapes[MAX_FOLDED_RESULTS];
  for (int i = 0; i < result_count(draft->op); i++) {
    Term term;
    result_term(draft, &draft->equation, i, term);
    shapes[i] = draft_shape(draft, term, i);
  }
  return build_draft(draft, shapes);
}

// The transpose that is all that uses attention's output, its backward op aside.
static Op output_transpose(Op op) {
  Op found = NO_OP;
  FOR_EACH_USE(use, result(op, 0)) {
    Op user = mlirOpOperandGetOwner(use);
    if (is_backward(user))
      continue;
    if (found.ptr || op_kind(user) != OP_TRANSPOSE || is_annotated(user) || !keeps_last(user))
      return NO_OP;
    found = user;
  }
  // Where only backward ops use the transpose, it is the one that this fold left for them.
  if (found.ptr)
    FOR_EACH_USE(use, result(found, 0)) {
      if (!is_backward(mlirOpOperandGetOwner(use)))
        return found;
    }
  return NO_OP;
}

static bool absorb_saved_output(Draft *draft) {
  Equation old = draft->equation;
  Value *end = draft->operands + draft->count;
  if (!absorb_transpose(draft->equation.output, &end[SAVED_OUTPUT], true))
    return false;
  Term from, to;
  row_term(&old, from);
  row_term(&draft->equation, to);
  end[SAVED_LSE] = build_aligned(draft->b, end[SAVED_LSE], from, to);
  end[OUTPUT_GRADIENT] =
      build_aligned(draft->b, end[OUTPUT_GRADIENT], old.output, draft->equation.output);
  return true;
}

static bool absorb_layouts(Draft *draft, Value *results) {
  Equation old = draft->equation;
  Op op = draft->op, transpose = is_backward(op) ? NO_OP : output_transpose(op);
  bool changed = is_backward(op) ? absorb_saved_output(draft) : transpose.ptr != NULL;
  if (transpose.ptr)
    permute_term(draft->equation.output, transpose, true);
  for (int i = 0; i < old.count; i++)
    changed |= absorb_transpose(draft->equation.inputs[i], &draft->operands[i], i != MASK);
  changed |= old.count > MASK && absorb_broadcast(draft, MASK, true);
  if (!changed)
    return false;

  Op folded = build_attention(draft);
  if (transpose.ptr)
    replace_op(transpose, (Value[]){result(folded, 0)});
  for (int i = 0; i < result_count(op); i++) {
    Term from, to;
    result_term(draft, &draft->equation, i, from);
    result_term(draft, &old, i, to);
    if (is_used(result(op, i)))
      results[i] = build_aligned(draft->b, result(folded, i), from, to);
  }
  return true;
}

// Keys or values that hold each head of `source` several times in a row along `dim`.
typedef struct {
  Value source;
  int dim;
  Shape parts; // distinct heads, copies
} Repeat;

static bool match_repeat(Program *program, Value value, Repeat *repeat) {
  Runs runs;
  Value unflattened = flattened_from(program, value, &runs);
  Op broadcast = plain_producer(unflattened.ptr ? unflattened : value, OP_BROADCAST);
  if (!broadcast.ptr)
    return false;
  Shape shape = shape_of(program, value), whole = shape_of(program, result(broadcast, 0));
  Shape source = shape_aligned(shape_of(program, operand(broadcast, 0)), whole.rank);
  int copied = -1;
  for (int dim = 0; dim < whole.rank; dim++)
    if (source.dims[dim] != whole.dims[dim]) {
      if (copied >= 0)
        return false;
      copied = dim;
    }
  if (copied < 0 || !whole.dims[copied])
    return false;
  int dim = copied;
  if (unflattened.ptr) {
    for (dim = 0; runs.from[dim + 1] <= copied;)
      dim++;
    for (int later = copied + 1; later < runs.from[dim + 1]; later++)
      if (whole.dims[later] != 1)
        return false;
  }
  Size copies = whole.dims[copied];
  *repeat = (Repeat){
      operand(broadcast, 0), dim, {shape.type, 2, {size_divide(shape.dims[dim], copies), copies}}};
  return true;
}

// The reduction that adds up the gradients of the copies, if nothing else uses them.
static Op sum_of_copies(Program *program, Value gradient, const Repeat *repeat) {
  Op reshape = plain_user(gradient, OP_RESHAPE);
  Op reduce = plain_user(reshape.ptr ? result(reshape, 0) : gradient, OP_REDUCE);
  if (!reduce.ptr || !attr_is(reduce, "kind", "sum"))
    return NO_OP;
  Shape shape = shape_of(program, gradient), input = shape_of(program, operand(reduce, 0));
  unsigned mask = attr_dim_mask(reduce, input.rank);
  int summed = repeat->dim + input.rank - shape.rank;
  if (summed < repeat->dim || mask != 1U << summed || input.dims[summed] != repeat->parts.dims[1] ||
      dtype_of(result(reduce, 0)) != shape.type)
    return NO_OP;
  for (int dim = repeat->dim + 1; dim < shape.rank; dim++)
    if (shape.dims[dim] != input.dims[summed + dim - repeat->dim])
      return NO_OP;
  return reduce;
}

// The heads' letter, if keys and values repeat it alike and the equation has room to split it.
static char repeated_letter(const Draft *draft, Repeat *repeats) {
  const Equation *equation = &draft->equation;
  for (int i = KEY; i <= VALUE; i++)
    if (!match_repeat(draft->b->program, draft->operands[i], &repeats[i]))
      return 0;
  char letter = equation->inputs[KEY][repeats[KEY].dim];
  const char *causal = attr_string(draft->op, "causal");
  for (int i = 0; i < equation->count; i++)
    if (strlen(equation->inputs[i]) == MAX_RANK)
      return 0;
  bool alike = letter == equation->inputs[VALUE][repeats[VALUE].dim] &&
               same_dims(&repeats[KEY].parts, &repeats[VALUE].parts);
  bool is_head = term_has(equation->inputs[QUERY], letter) && term_has(equation->output, letter) &&
                 !(causal && strchr(causal, letter));
  return alike && is_head && strlen(equation->output) < MAX_RANK ? letter : '\0';
}

static bool group_heads(Draft *draft, Value *results) {
  Builder *b = draft->b;
  Op op = draft->op, sums[MASK] = {0};
  Equation *equation = &draft->equation;
  Repeat repeats[MASK];
  Term group;
  char letter = repeated_letter(draft, repeats);
  if (!letter || !fresh_letters(equation, 1, group))
    return false;
  for (int i = KEY; i <= VALUE && is_backward(op); i++) {
    sums[i] = sum_of_copies(b->program, result(op, i), &repeats[i]);
    if (!sums[i].ptr && is_used(result(op, i)))
      return false;
  }

  const Shape *parts = &repeats[KEY].parts;
  for (int i = 0; i < equation->count; i++) {
    Value *x = &draft->operands[i];
    if (i == KEY || i == VALUE) {
      Shape distinct = shape_of(b->program, *x);
      distinct.dims[repeats[i].dim] = parts->dims[0];
      *x = build_reshape(b, repeats[i].source, distinct);
    } else {
      *x = split_dim(b, *x, term_find(equation->inputs[i], letter), parts);
      insert_after(equation->inputs[i], letter, group);
    }
  }
  for (int i = draft->count + SAVED_OUTPUT; is_backward(op) && i < draft->count; i++)
    draft->operands[i] =
        split_dim(b, draft->operands[i], term_find(equation->output, letter), parts);
  insert_after(equation->output, letter, group);

  Op folded = build_attention(draft);
  for (int i = 0; i < result_count(op); i++) {
    Value replaced = sums[i].ptr ? result(sums[i], 0) : result(op, i);
    if (is_used(replaced))
      mlirValueReplaceAllUsesOfWith(
          replaced, build_reshape(b, result(folded, i), shape_of(b->program, replaced)));
    if (sums[i].ptr) {
      Op reshape = defining_op(operand(sums[i], 0));
      mlirOperationDestroy(sums[i]);
      if (reshape.ptr != op.ptr)
        mlirOperationDestroy(reshape);
    }
    results[i] = NO_VALUE;
  }
  return true;
}

bool fold_attention(Builder *b, Op op, Value *results) {
  Draft draft = draft_of(b, op);
  return absorb_layouts(&draft, results) || group_heads(&draft, results);
}
