// Einsums as dots.
#include "lib/ops/match.h"
#include "passes/export_stablehlo/exporter.h"

// Only f32 has faster and coarser products, such as a GPU's TF32.
Attr precision_config(Builder *b, Op contraction) {
  if (dtype_of(operand(contraction, 0)) != SHARDC_F32)
    return (Attr){"precision_config"};
  const char *precision = attr_string(contraction, "precision");
  g_autofree char *word = g_ascii_strup(precision ? precision : "highest", -1);
  MlirAttribute each = hlo_attr(b, "precision %s", word);
  return (Attr){"precision_config",
                mlirArrayAttrGet(b->program->context, 2, (MlirAttribute[]){each, each})};
}

// The letters of a dot's result: those that both operands keep, then the left's, then the right's.
static void dot_term(const char *left, const char *right, const char *output, Term term) {
  *term = '\0';
  for (const char *letter = output; *letter; letter++)
    if (term_has(left, *letter) && term_has(right, *letter))
      term_append(term, *letter);
  for (int side = 0; side < 2; side++)
    for (const char *letter = side ? right : left; *letter; letter++)
      if (term_has(output, *letter) && !term_has(term, *letter))
        term_append(term, *letter);
}

// XLA multiplies a batch of matrices only as "bmk,bkn->bmn". This counts the elements that it
// transposes for that, with the given operand on the left.
static int64_t transposed_elements(Builder *b, const Equation *equation, const Value *operands,
                                   int left) {
  const char *terms[] = {equation->inputs[left], equation->inputs[!left], equation->output};
  Term batch = "", summed = "", own[2] = {"", ""}, wanted[3];
  for (const char *letter = terms[0]; *letter; letter++)
    term_append(!term_has(terms[1], *letter)  ? own[0]
                : term_has(terms[2], *letter) ? batch
                                              : summed,
                *letter);
  for (const char *letter = terms[1]; *letter; letter++)
    if (!term_has(terms[0], *letter))
      term_append(own[1], *letter);
  g_snprintf(wanted[0], sizeof(Term), "%s%s%s", batch, own[0], summed);
  g_snprintf(wanted[1], sizeof(Term), "%s%s%s", batch, summed, own[1]);
  dot_term(terms[0], terms[1], terms[2], wanted[2]);
  int64_t count = 0;
  // A single product reads its operands either way.
  for (int i = *batch ? 0 : 2; i < 3; i++) {
    Shape shape = term_shape(b->program, equation, operands, terms[i], SHARDC_F32);
    count += g_str_equal(terms[i], wanted[i]) ? 0 : shape_elements(&shape);
  }
  return count;
}

static Value build_plain_dot(Builder *b, const Equation *equation, const Value *operands,
                             DType type, Attr precision) {
  Term term;
  int left =
      transposed_elements(b, equation, operands, 1) < transposed_elements(b, equation, operands, 0);
  const char *terms[] = {equation->inputs[left], equation->inputs[!left]};
  dot_term(terms[0], terms[1], equation->output, term);
  Ints batching[2] = {0}, contracting[2] = {0};
  for (int side = 0; side < 2; side++) {
    for (const char *letter = term; *letter; letter++)
      if (term_has(terms[0], *letter) && term_has(terms[1], *letter))
        append_int(&batching[side], term_find(terms[side], *letter));
    for (const char *letter = terms[0]; *letter; letter++)
      if (!term_has(term, *letter))
        append_int(&contracting[side], term_find(terms[side], *letter));
  }
  MlirAttribute numbers =
      hlo_attr(b,
               "dot<lhs_batching_dimensions = %s, rhs_batching_dimensions = %s, "
               "lhs_contracting_dimensions = %s, rhs_contracting_dimensions = %s>",
               list_text(b, &batching[0]), list_text(b, &batching[1]),
               list_text(b, &contracting[0]), list_text(b, &contracting[1]));
  Value dot = build_hlo(b, "stablehlo.dot_general", VALUES(operands[left], operands[!left]),
                        term_shape(b->program, equation, operands, term, type),
                        ATTRS({"dot_dimension_numbers", numbers}, precision));
  return build_aligned(b, dot, term, equation->output);
}

// Whether every term has either the two letters in a row, or neither of them.
static bool always_adjoin(const Equation *equation, char first, char second) {
  const char *terms[] = {equation->inputs[0], equation->inputs[1], equation->output};
  for (int i = 0; i < 3; i++) {
    int dim = term_find(terms[i], first);
    if (dim < 0 ? term_has(terms[i], second) : terms[i][dim + 1] != second)
      return false;
  }
  return true;
}

// Dimensions that always adjoin become one, so a weight's gradient "bsi,bso->io" is "bi,bo->io".
// XLA's CPU back end would transpose an operand before it merges them, in a slow loop.
static Value build_dot(Builder *b, const Equation *equation, const Value *operands, DType type,
                       Attr precision) {
  Equation merged = {2};
  Value matrices[2];
  for (int side = 0; side < 2; side++) {
    const char *term = equation->inputs[side];
    Shape apart = shape_of(b->program, operands[side]), shape = {apart.type};
    for (int dim = 0; dim < apart.rank; dim++) {
      if (dim > 0 && always_adjoin(equation, term[dim - 1], term[dim])) {
        shape.dims[shape.rank - 1] *= apart.dims[dim];
      } else {
        shape = shape_appended(shape, apart.dims[dim]);
        term_append(merged.inputs[side], term[dim]);
      }
    }
    matrices[side] = build_reshape(b, operands[side], shape);
  }
  for (const char *letter = equation->output; *letter; letter++)
    if (term_has(merged.inputs[0], *letter) || term_has(merged.inputs[1], *letter))
      term_append(merged.output, *letter);
  return build_reshape(b, build_plain_dot(b, &merged, matrices, type, precision),
                       term_shape(b->program, equation, operands, equation->output, type));
}

bool spell_einsum(Builder *b, Op op, Value *results) {
  Equation equation = equation_of(op);
  results[0] = build_dot(b, &equation, (Value[]){operand(op, 0), operand(op, 1)},
                         dtype_of(result(op, 0)), precision_config(b, op));
  return true;
}

// The i8 tensor that was cast to give this one, rearranged as this one is; else NO_VALUE.
static Value build_uncast(Builder *b, Value value) {
  Op op = defining_op(value);
  if (op_kind(op) == OP_CAST)
    return dtype_of(operand(op, 0)) == SHARDC_I8 ? operand(op, 0) : NO_VALUE;
  Value bytes = op_has(op, TRAIT_REARRANGES) ? build_uncast(b, operand(op, 0)) : NO_VALUE;
  Shape shape = shape_retyped(shape_of(b->program, value), SHARDC_I8);
  return bytes.ptr ? result(rebuild_op(b, op, &bytes, 1, &shape), 0) : NO_VALUE;
}

// An einsum of integers expands to a broadcast product and a sum. XLA would not use its matrix
// units for that, as it does for a dot of i8.
Value build_integer_dot(Builder *b, Op reduce) {
  Op product = defining_op(operand(reduce, 0));
  Shape shape = operand_shape(b, reduce, 0);
  if (shape.type != SHARDC_I32 || !attr_is(reduce, "kind", "sum") || op_kind(product) != OP_MUL)
    return NO_VALUE;
  unsigned summed = attr_dim_mask(reduce, shape.rank);
  Equation equation = {2};
  Value factors[2];
  Shape kept[2] = {0};
  for (int side = 0; side < 2; side++) {
    factors[side] = operand(product, side);
    Shape own = shape_aligned(shape_of(b->program, factors[side]), shape.rank);
    for (int dim = 0; dim < shape.rank; dim++) {
      if (own.dims[dim] == shape.dims[dim]) {
        term_append(equation.inputs[side], (char)('a' + dim));
        kept[side] = shape_appended(kept[side], own.dims[dim]);
      } else if (summed >> dim & 1) {
        return NO_VALUE;
      }
    }
  }
  if (kept[0].rank == shape.rank || kept[1].rank == shape.rank)
    return NO_VALUE; // no element is used twice
  for (int dim = 0; dim < shape.rank; dim++)
    if (!(summed >> dim & 1))
      term_append(equation.output, (char)('a' + dim));
  Value bytes[] = {build_uncast(b, factors[0]), NO_VALUE};
  bytes[1] = build_uncast(b, factors[1]);
  for (int side = 0; side < 2; side++)
    factors[side] =
        build_reshape(b, bytes[0].ptr && bytes[1].ptr ? bytes[side] : factors[side], kept[side]);
  return build_dot(b, &equation, factors, shape.type, (Attr){0});
}
