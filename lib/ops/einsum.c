#include "lib/ops/families.h"
#include "lib/sharding/values.h"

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
  bool widens = dtype_is_float(type) && r->out->type == SHARDC_F32;
  return bind_term(r, &letters, equation.count, equation.output) &&
         (widens || expect_shape(r, equation.count, shape_retyped(*r->out, type)));
}

static bool is_annotated_as_pending(Program *program, Value value) {
  FOR_EACH_USE(use, value) {
    Op user = mlirOpOperandGetOwner(use);
    const Annotation *annotation = NULL;
    if (op_has(user, TRAIT_REQUEST))
      annotation = value_annotation(program, result(user, 0));
    else if (op_kind(user) == OP_RETURN)
      annotation = port_annotation(program, mlirOperationGetParentOperation(user), SIDE_RESULT,
                                   (int)mlirOpOperandGetOperandNumber(use));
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
} Product;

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

static unsigned dims_missing_from(const char *term, const char *kept) {
  unsigned dims = 0;
  for (int dim = 0; term[dim]; dim++)
    dims |= (unsigned)!term_has(kept, term[dim]) << dim;
  return dims;
}

// Contracts two operands into `term`. The matmul libraries take no integers.
static Value contract(Builder *b, const Product *p, int first, int second, const char *term,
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
  for (const char *letter = pair.inputs[0]; *letter; letter++)
    if (!term_has(all, *letter))
      term_append(all, *letter);
  Value products = build_binary(b, OP_MUL, build_aligned(b, p->values[first], pair.inputs[0], all),
                                build_aligned(b, p->values[second], pair.inputs[1], all));
  return build_reduce(b, "sum", products, dims_missing_from(all, term), false);
}

// Contracts the pair whose result is smallest.
static void contract_best_pair(Builder *b, Product *p, DType result_type) {
  Equation *equation = &p->equation;
  int first = 0, second = 1;
  double least = INFINITY;
  Term term;
  for (int i = 0; i < equation->count; i++) {
    for (int j = i + 1; j < equation->count; j++) {
      needed_letters(equation, i, j, term);
      Shape shape = term_shape(b->program, equation, p->values, term, result_type);
      double elements = 1;
      for (int dim = 0; dim < shape.rank; dim++)
        elements *= (double)size_max(b->program, shape.dims[dim]);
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
  Product p = {equation_of(op)};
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
  DType wide = type == SHARDC_F16 ? SHARDC_F32 : type;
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

const OpInfo einsum_ops[] = {
    {OP_EINSUM, TRAIT_WIDENS, LOWER_NEVER, describe_einsum, .passes_sum = passes_sum,
     .expand = expand_einsum, .fold = fold_einsum, .gradient = gradient_einsum},
    {0},
};
