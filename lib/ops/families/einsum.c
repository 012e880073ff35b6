// Contractions. Expansion leaves only products of two floats, whose equations then absorb the
// changes of shape around them.
#include "lib/ops/draft.h"
#include "lib/ops/families/families.h"
#include "lib/ops/magnitude.h"

#include <math.h>

static bool describe_einsum(RuleBuilder *r, Op op) {
  Equation equation;
  Letters letters = {0};
  if (!read_equation(r, &equation))
    return false;
  if (equation.count != r->rule.operands)
    return op_error(op, "has %d operands, but its equation has %d", r->rule.operands,
                    equation.count);
  DType type = r->shapes[0].type;
  if (type == SHARDC_I1)
    return op_error(op, "does not take i1");
  for (int i = 0; i < equation.count; i++)
    if (!expect_shape(r, i, shape_retyped(r->shapes[i], type)) ||
        !bind_term(r, &letters, i, equation.inputs[i]))
      return false;
  // Beyond one float matmul, expansion may build a tensor that has every letter.
  int letter_count = 0;
  double products = 1;
  for (size_t i = 0; i < G_N_ELEMENTS(letters.at); i++) {
    letter_count += letters.at[i].is_bound;
    products *= (double)MAX(size_max(r->program, letters.at[i].size), 1);
  }
  if (products > (double)MAX_ELEMENTS && !dtype_is_float(type))
    return op_error(op, "may take at most 2^%d products of integers", MAX_ELEMENTS_LOG2);
  if (letter_count > MAX_RANK && (equation.count > 2 || !dtype_is_float(type)))
    return op_error(op, "may use more than %d letters only on two float operands", MAX_RANK);
  r->rule.flops = 2;
  r->rule.separately = 3;
  bool widens = r->out->type == dtype_computed(type);
  return bind_term(r, &letters, equation.count, equation.output) &&
         (widens || expect_shape(r, equation.count, shape_retyped(*r->out, type)));
}

static bool is_annotated_as_pending(Program *program, Value value) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    const Annotation *annotation = NULL;
    if (op_has(user, TRAIT_REQUEST))
      annotation = value_annotation(program, result(user, 0));
    else if (op_kind(user) == OP_RETURN)
      annotation = port_annotation(program, parent_op(user), SIDE_RESULT, use_index(use));
    if (annotation && annotation->layout->combiner == COMBINE_SUM)
      return true;
  }
  return false;
}

// Annotating the result as pending asks for each rank's own product, and so for no collective. An
// infinite factor may then give NaN in place of an infinity, but changes no finite element.
static bool passes_sum(Program *program, Op op, int index) {
  return other_factor_is_finite(program, op, index) ||
         is_annotated_as_pending(program, result(op, 0));
}

// An einsum that is being taken apart.
typedef struct {
  Equation equation;
  Value values[MAX_TERMS];
} Contraction;

static bool is_needed(const Equation *equation, char letter, int first, int second) {
  for (int i = 0; i < equation->count; i++)
    if (i != first && i != second && term_has(equation->inputs[i], letter))
      return true;
  return term_has(equation->output, letter);
}

// The letters of two terms that others still need.
static void needed_letters(const Equation *equation, int first, int second, char *term) {
  term[0] = 0;
  for (int side = 0; side < 2; side++) {
    for (const char *letter = equation->inputs[side ? second : first]; *letter; letter++) {
      if (!term_has(term, *letter) && is_needed(equation, *letter, first, second))
        term_append(term, *letter);
    }
  }
}

// Contracts two operands into `term`. The matmul libraries take no integers.
static Value contract(Builder *b, const Contraction *p, int first, int second, const char *term,
                      DType type) {
  Equation pair = {2};
  g_strlcpy(pair.inputs[0], p->equation.inputs[first], sizeof(Term));
  g_strlcpy(pair.inputs[1], p->equation.inputs[second], sizeof(Term));
  g_strlcpy(pair.output, term, sizeof(Term));
  if (dtype_is_float(type))
    return build_einsum(b, equation_text(b->program, &pair), p->values[first], p->values[second],
                        type);
  Term all;
  g_strlcpy(all, term, sizeof all);
  term_extend(all, pair.inputs[0]);
  Value products = times(b, build_aligned(b, p->values[first], pair.inputs[0], all),
                         build_aligned(b, p->values[second], pair.inputs[1], all));
  return build_reduce(b, "sum", products, dims_missing_from(all, term), false);
}

// Contracts the pair whose result is smallest.
static void contract_best_pair(Builder *b, Contraction *p, DType result_type) {
  Equation *equation = &p->equation;
  int first = 0, second = 1;
  double least = INFINITY;
  Term term;
  for (int i = 0; i < equation->count; i++) {
    for (int j = i + 1; j < equation->count; j++) {
      needed_letters(equation, i, j, term);
      double elements = shape_max_elements(
          b->program, term_shape(b->program, equation, p->values, term, result_type));
      if (elements < least) {
        least = elements;
        first = i;
        second = j;
      }
    }
  }
  if (equation->count == 2)
    g_strlcpy(term, equation->output, sizeof term);
  else
    needed_letters(equation, first, second, term);
  p->values[first] = contract(b, p, first, second, term, result_type);
  g_strlcpy(equation->inputs[first], term, sizeof term);
  equation->count--;
  p->values[second] = p->values[equation->count];
  memmove(equation->inputs[second], equation->inputs[equation->count], sizeof(Term));
}

static bool expand_einsum(Builder *b, Op op, Value *results) {
  Contraction p = {equation_of(op)};
  Equation *equation = &p.equation;
  DType type = dtype_of(result(op, 0));
  bool is_basic = equation->count == 2 && dtype_is_float(type);
  Term kept[MAX_TERMS];
  for (int i = 0; i < equation->count; i++) {
    needed_letters(equation, i, i, kept[i]);
    is_basic &= g_str_equal(kept[i], equation->inputs[i]);
  }
  if (is_basic)
    return false;
  // The steps on the way could exceed the range of f16 where the result does not.
  DType wide = dtype_has_short_range(type) ? SHARDC_F32 : type;
  for (int i = 0; i < equation->count; i++) {
    p.values[i] = build_reduce(b, "sum", build_cast(b, operand(op, i), wide),
                               dims_missing_from(equation->inputs[i], kept[i]), false);
    g_strlcpy(equation->inputs[i], kept[i], sizeof(Term));
  }
  while (equation->count > 1)
    contract_best_pair(b, &p, wide);
  results[0] =
      build_cast(b, build_aligned(b, p.values[0], equation->inputs[0], equation->output), type);
  return true;
}

// Folds

// An einsum skips the rows that a pad fills with zeros, as where logits are shifted against
// targets.
static bool pad_after_matmul(Builder *b, Op op, Value *results) {
  Margins margins;
  int padded = 0;
  while (padded < operand_count(op) && !match_margins(b->program, operand(op, padded), &margins))
    padded++;
  if (padded == operand_count(op))
    return false;
  EquationDraft draft = draft_of(b, op);
  char letter = draft.equation.inputs[padded][margins.dim];
  // Weights may be sharded along a batch dimension, as a pipeline's are. A slice would move them.
  if (b->program->mesh.ranks > 1 && is_batch_letter(&draft.equation, letter))
    return false;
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
    results[0] = with_margins(b, results[0], dim, &margins, result_shape(b, op, 0));
  return true;
}

// The dimensions that were merged into `letter`, if every operand that has it agrees on them.
static bool merged_parts(const EquationDraft *draft, char letter, Shape *parts) {
  Program *program = draft->b->program;
  parts->rank = 0;
  for (int i = 0; i < draft->count; i++) {
    int dim = term_find(draft->equation.inputs[i], letter);
    if (dim < 0)
      continue;
    ReshapeRuns runs;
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

static bool unflatten_letter(EquationDraft *draft, char letter) {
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

static bool absorb_operand(EquationDraft *draft, int index) {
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
static bool absorb_sum(EquationDraft *draft, Op reduce) {
  char *output = draft->equation.output;
  unsigned mask = attr_dim_mask(reduce, (int)strlen(output));
  if (!attr_is(reduce, "kind", "sum"))
    return false;
  for (int dim = 0; output[dim]; dim++)
    if (mask >> dim & 1 && terms_with(&draft->equation, output[dim]) < draft->count)
      return false;
  term_drop(output, mask);
  return true;
}

// An einsum that adds nothing up is a product, which fuses with its neighbours.
static bool multiply_instead(const EquationDraft *draft, Value *results) {
  Builder *b = draft->b;
  const Equation *equation = &draft->equation;
  Term kept[2];
  Shape shapes[2];
  for (int i = 0; i < 2; i++) {
    Shape shape = shape_of(b->program, draft->operands[i]);
    unsigned summed = dims_missing_from(equation->inputs[i], equation->output);
    Shape ones = shape_reduced(shape, summed, true);
    if (!same_dims(&shape, &ones))
      return false;
    shapes[i] = shape_reduced(shape, summed, false);
    term_drop(memcpy(kept[i], equation->inputs[i], sizeof(Term)), summed);
  }
  Value factors[2];
  for (int i = 0; i < 2; i++) {
    Value x = build_reshape(b, draft->operands[i], shapes[i]);
    x = build_aligned(b, x, kept[i], equation->output);
    factors[i] = build_cast(b, x, dtype_of(result(draft->op, 0)));
  }
  results[0] = times(b, factors[0], factors[1]);
  return true;
}

static bool fold_einsum(Builder *b, Op op, Value *results) {
  EquationDraft draft = draft_of(b, op);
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
  value = build_reshape(b, value, result_shape(b, last, 0));
  if (last.ptr == op.ptr)
    results[0] = value;
  else
    replace_op(last, &value);
  return true;
}

// Gradients

// The cotangent takes the operand's place in the equation. Letters that only the operand has were
// summed away, and come back by broadcasting.
static Value einsum_gradient(const Pullback *p, int index, Value dy) {
  Builder *b = p->b;
  Equation forward = equation_of(p->op), backward = {1};
  Value operands[MAX_TERMS] = {dy};
  memcpy(backward.inputs[0], forward.output, sizeof(Term));
  for (int i = 0; i < forward.count; i++)
    if (i != index) {
      operands[backward.count] = operand(p->op, i);
      memcpy(backward.inputs[backward.count++], forward.inputs[i], sizeof(Term));
    }
  const char *term = forward.inputs[index];
  for (int dim = 0; term[dim]; dim++)
    if (terms_with(&backward, term[dim]))
      term_append(backward.output, term[dim]);
  Shape shape = term_shape(b->program, &backward, operands, backward.output, dtype_of(dy));
  Value dx = build(b, OP_EINSUM, operands, backward.count, shape,
                   ATTRS(text_attr(b, "equation", equation_text(b->program, &backward))));
  return build_broadcast(b, build_aligned(b, dx, backward.output, term), primal_shape(p, index));
}

static void gradient_einsum(Pullback *p) {
  Value dy = build_cast(p->b, p->dy[0], dtype_of(operand(p->op, 0)));
  for (int i = 0; i < operand_count(p->op); i++)
    if (p->wanted[i])
      p->dx[i] = einsum_gradient(p, i, dy);
}

const OpInfo einsum_ops[] = {
    {OP_EINSUM, TRAIT_WIDENS, LOWER_NEVER, describe_einsum, .passes_sum = passes_sum,
     .expand = expand_einsum, .fold = fold_einsum, .gradient = gradient_einsum},
    {0},
};
