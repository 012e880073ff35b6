// --spmd-form-matmuls turns each einsum into a strided matrix product, and folds a following add
// into the runtime call:
//
//   add(einsum "td,dn->tn" %x, %w), %b   ->   matmul "td,dn->tn" %x, %w, %b {addend = "bias"}
#include "lib/ops/equation.h"
#include "lib/ops/local.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/values.h"
#include "passes/passes.h"
#include "runtime/geometry/matmul.h"

static bool is_within(const char *term, const char *other) {
  return strspn(term, other) == strlen(term);
}

// An einsum that contracts nothing, or a plain dot product, is faster as a generated kernel.
static bool is_elementwise(const MatmulEquation *equation) {
  const char *lhs = equation->terms[MATMUL_LHS], *rhs = equation->terms[MATMUL_RHS];
  return is_within(lhs, equation->terms[MATMUL_RESULT]) ||
         (is_within(lhs, rhs) && is_within(rhs, lhs));
}

static Value build_summed_product(Builder *b, Op op, const MatmulEquation *equation) {
  Program *program = b->program;
  const char *output = equation->terms[MATMUL_RESULT], *lhs = equation->terms[MATMUL_LHS];
  const Layout *layout = value_layout(program, result(op, 0));
  const Layout *wide = layout_retyped(program, layout, dtype_computed(layout->type));
  Term all;
  g_strlcpy(all, output, sizeof all);
  term_extend(all, lhs);
  unsigned summed = dims_missing_from(all, output);
  Value factors[2];
  for (int i = 0; i < 2; i++)
    factors[i] = build_local_aligned(b, build_local_cast(b, operand(op, i), wide->type),
                                     equation->terms[i], all);
  Value value = build_local(b, OP_MUL, factors, 2,
                            summed ? value_layout(program, factors[0]) : wide, NO_ATTRS);
  if (summed)
    value = build_local_reduce(b, "sum", value, summed, wide);
  return build_local_cast(b, value, layout->type);
}

static Value build_matmul(Builder *b, Op op, const MatmulEquation *given) {
  MatmulEquation equation = *given;
  for (MatmulAdvice advice; (advice = matmul_advise(&equation)).action != MATMUL_ACCEPTED;)
    g_strlcpy(equation.terms[advice.term], advice.letters, sizeof(Term));
  Value operands[2];
  for (int i = 0; i < 2; i++)
    operands[i] = build_local_aligned(b, operand(op, i), given->terms[i], equation.terms[i]);
  const char *wanted = given->terms[MATMUL_RESULT], *output = equation.terms[MATMUL_RESULT];
  g_autofree char *text =
      g_strdup_printf("%s,%s->%s", equation.terms[MATMUL_LHS], equation.terms[MATMUL_RHS], output);
  const Layout *layout = value_layout(b->program, result(op, 0));
  Value product =
      build_local(b, OP_MATMUL, operands, 2, layout_aligned(b->program, layout, wanted, output),
                  ATTRS(text_attr(b, "equation", text)));
  return build_local_aligned(b, product, output, wanted);
}

static bool form_matmul(Program *program, Op op) {
  MatmulEquation equation;
  Equation parsed = equation_of(op);
  if (!matmul_parse(equation_text(program, &parsed), &equation) ||
      !dtype_is_float(dtype_of(operand(op, 0))) || matmul_advise(&equation).action == MATMUL_SUM)
    return op_error(op, "must contract two float operands by now; run --spmd-simplify first");
  Builder b = builder_before(program, op);
  Value value = is_elementwise(&equation) ? build_summed_product(&b, op, &equation)
                                          : build_matmul(&b, op, &equation);
  replace_op(op, &value);
  return true;
}

// The op of `kind` whose only use is operand `side` of `add`, perhaps through a reshape; or NO_OP.
static Op sole_producer(Op add, int side, OpKind kind) {
  Value value = operand(add, side);
  if (!only_user(value).ptr || !same_type(value, result(add, 0)))
    return NO_OP;
  if (op_kind(defining_op(value)) == OP_RESHAPE)
    value = operand(defining_op(value), 0);
  Op call = defining_op(value);
  bool fits = op_kind(call) == kind && operand_count(call) == 2 && only_user(value).ptr &&
              same_block(call, add);
  return fits ? call : NO_OP;
}

static bool is_bias(Program *program, const Layout *addend, const Layout *sum,
                    const Layout *product) {
  if (addend->rank == 0 || product->rank == 0)
    return false;
  for (int dim = 0; dim < addend->rank - 1; dim++)
    if (addend->dims[dim] != whole_dim(program, 1))
      return false;
  const DimSharding *columns = addend->dims[addend->rank - 1];
  return columns == sum->dims[sum->rank - 1] && columns == product->dims[product->rank - 1];
}

static bool fold_addend(Program *program, Op add, int side, OpKind kind) {
  Op call = sole_producer(add, side, kind);
  if (!call.ptr)
    return false;
  Value addend = operand(add, !side);
  const Layout *sum = value_layout(program, result(add, 0));
  const Layout *product = value_layout(program, result(call, 0));
  const Layout *given = value_layout(program, addend), *taken = product;
  bool is_full = layout_finished(program, given) == layout_finished(program, sum);
  if (kind == OP_MATMUL && !is_full && is_bias(program, given, sum, product)) {
    Layout vector = {
        given->type, 1, given->combiner, given->pending, {given->dims[given->rank - 1]}};
    taken = intern_layout(program, &vector);
  } else if (!is_full || (kind == OP_MATMUL && !is_stored_anyway(addend))) {
    return false;
  }
  Builder b = builder_before(program, add);
  addend = build_local_reshape(&b, addend, taken);
  mlirOperationMoveBefore(call, add);
  mlirOperationSetOperands(call, 3, (Value[]){operand(call, 0), operand(call, 1), addend});
  if (kind == OP_MATMUL)
    set_attr(call, "addend", string_attr(program->context, is_full ? "full" : "bias"));
  Op view = defining_op(operand(add, side));
  if (!mlirOperationEqual(view, call))
    mlirOperationMoveBefore(view, add);
  replace_op(add, (Value[]){operand(add, side)});
  return true;
}

// An embedding's gradient is preferred, since without an addend it must first zero the whole table.
static void fold_add(Program *program, Op add) {
  static const OpKind kinds[] = {OP_EMBEDDING_BACKWARD, OP_MATMUL};
  for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++)
    if (fold_addend(program, add, 1, kinds[i]) || fold_addend(program, add, 0, kinds[i]))
      return;
}

bool form_matmuls(Program *program, const Options *options G_GNUC_UNUSED) {
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    OpKind kind = op_kind(op);
    if (kind == OP_EINSUM && !form_matmul(program, op))
      return false;
    if (kind == OP_ADD)
      fold_add(program, op);
  }
  return true;
}
