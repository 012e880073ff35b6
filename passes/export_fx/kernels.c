// The planner sees activations and the gradients of norms as formulas of basic ops. In eager mode
// each op would be a pass over memory, so this finds the formulas that PyTorch has one kernel for.
#include "lib/ir/constant.h"
#include "lib/ops/gradient.h"
#include "lib/transforms/expand.h"
#include "passes/export_fx/kernel_op.h"
#include "passes/export_fx/pattern.h"
#include "passes/export_fx/speller.h"
#include "passes/export_fx/steps.h"

// ---- 16 bits

// Formulas compute in f32 between two casts, and kernels do that by themselves. If the operands and
// the result allow it, this replaces them by those of 16 bits, and returns the result to replace.
static Value narrow_all(Value wide, Value *operands, int count) {
  Op narrowing = only_user(wide);
  if (op_kind(narrowing) != OP_CAST || dtype_of(wide) != SHARDC_F32 ||
      !dtype_has_kernels(dtype_of(result(narrowing, 0))))
    return wide;
  for (int i = 0; i < count; i++) {
    Op widening = defining_op(operands[i]);
    if (op_kind(widening) != OP_CAST ||
        dtype_of(operand(widening, 0)) != dtype_of(result(narrowing, 0)))
      return wide;
  }
  for (int i = 0; i < count; i++)
    operands[i] = operand(defining_op(operands[i]), 0);
  return result(narrowing, 0);
}

// ---- Activations

enum { MOST_TERMS = 5, MOST_LEAVES = 16 };

typedef struct {
  const char *target, *keywords;
  const char *operands;          // their letters
  const char *terms[MOST_TERMS]; // that the result is the sum of, in any order
} Activation;

#define ERF_CURVE "(add (erf u=(mul x 0.7071067811865476)) 1)"
#define ERF_SLOPE "(mul (exp (neg (mul u u))) 1.1283791670955126)"
#define TANH_CURVE                                                                                 \
  "(add t=(tanh (mul (add (mul (mul q=(mul x x) x) 0.044715) x) 0.7978845608028654)) 1)"

// Gradients come first, since they contain parts of the functions.
// NOLINTBEGIN(bugprone-suspicious-missing-comma): the macros join their neighbouring strings.
static const Activation activations[] = {
    {"aten.silu_backward",
     "",
     "dx",
     {"(mul (mul (sub 1 s=(sigmoid x)) s) (mul d x))", "(mul d s)"}},
    {"aten.gelu_backward",
     "",
     "dx",
     {"(mul (mul " ERF_CURVE " d) 0.5)",
      "(mul (mul " ERF_SLOPE " (mul d (mul x 0.5))) 0.7071067811865476)"}},
    {"aten.gelu_backward",
     "'approximate': 'tanh'",
     "dx",
     {"(mul (mul " TANH_CURVE " d) 0.5)",
      "s=(mul (mul (sub 1 (mul t t)) (mul d (mul x 0.5))) 0.7978845608028654)",
      "(mul c=(mul s 0.044715) q)", "(mul (mul c x) x)", "(mul (mul c x) x)"}},
    {"torch.nn.functional.silu", "", "x", {"(mul (sigmoid x) x)"}},
    {"torch.nn.functional.gelu", "", "x", {"(mul " ERF_CURVE " (mul x 0.5))"}},
    {"torch.nn.functional.gelu",
     "'approximate': 'tanh'",
     "x",
     {"(mul " TANH_CURVE " (mul x 0.5))"}},
    {"aten.sigmoid_backward", "", "dy", {"(mul (mul (sub 1 y) y) d)"}},
    {"aten.tanh_backward", "", "dy", {"(mul (sub 1 (mul y y)) d)"}},
    {".relu", "", "x", {"(where (le x 0) 0 x)"}},
};
// NOLINTEND(bugprone-suspicious-missing-comma)

// Lists the terms of a tree of adds. Returns their number, which may exceed MOST_LEAVES.
static int list_terms(Value value, bool is_root, Value *terms, int count) {
  Op add = defining_op(value);
  if (op_kind(add) == OP_ADD && (is_root || only_user(value).ptr) && count < MOST_LEAVES &&
      same_type(operand(add, 0), operand(add, 1))) {
    // The second operand goes first, which bounds the depth in a long chain of sums.
    count = list_terms(operand(add, 1), false, terms, count);
    return list_terms(operand(add, 0), false, terms, count);
  }
  if (count < MOST_LEAVES)
    terms[count] = value;
  return count + 1;
}

// The terms that match become NO_VALUE.
static bool match_terms(Program *program, const char *const *patterns, Value *terms, int count,
                        Bindings *bindings) {
  for (int p = 0; p < MOST_TERMS && patterns[p]; p++) {
    int i = 0;
    while (i < count && !(terms[i].ptr && match_pattern(program, patterns[p], terms[i], bindings)))
      i++;
    if (i == count)
      return false;
    terms[i] = NO_VALUE;
  }
  return true;
}

static void fuse_activation(Program *program, const Activation *activation, Op op) {
  Value root = result(op, 0), terms[MOST_LEAVES] = {root}, operands[2];
  int count = activation->terms[1] ? list_terms(root, true, terms, 0) : 1;
  Bindings bindings = {0};
  if (count > MOST_LEAVES || !match_terms(program, activation->terms, terms, count, &bindings))
    return;
  Builder b = builder_before(program, op);
  int inputs = (int)strlen(activation->operands);
  for (int i = 0; i < inputs; i++)
    operands[i] = bound(&bindings, activation->operands[i]);
  Value others = NO_VALUE;
  for (int i = 0; i < count; i++)
    others = plus(&b, others, terms[i]);
  root = others.ptr ? root : narrow_all(root, operands, inputs);
  Shape shape = shape_of(program, root);
  for (int i = 0; i < inputs; i++)
    operands[i] = build_broadcast(&b, operands[i], shape);
  Op kernel =
      build_kernel_op(&b, activation->target, activation->keywords, operands, inputs, &shape, 1);
  set_attr(kernel, "in_place", flag_attr(program->context, *activation->target == '.'));
  replace_uses(root, plus(&b, others, result(kernel, 0)));
}

// The gradient reads relu's result, which the next layer saves anyway, and not its input.
static void fuse_relu_backward(Program *program, Op op) {
  Bindings bindings = {0};
  if (!match_pattern(program, "(where (le x 0) 0 d)", result(op, 0), &bindings))
    return;
  Builder b = builder_before(program, op);
  Op relu = find_kernel_op(&b, bound(&bindings, 'x'), ".relu");
  if (!relu.ptr || !same_type(result(relu, 0), result(op, 0)))
    return;
  Shape shape = result_shape(&b, op, 0);
  Op kernel = build_kernel_op(
      &b, "aten.threshold_backward", "'threshold': 0",
      VALUES(build_broadcast(&b, bound(&bindings, 'd'), shape), result(relu, 0)), &shape, 1);
  replace_uses(result(op, 0), result(kernel, 0));
}

// ---- Norms

static const char *norm_target(bool is_rms) {
  return is_rms ? "shardc.rms_norm" : "shardc.layer_norm";
}

// Its results are the output, then each row's reciprocal deviation, and unless `is_rms` its mean.
static Op build_norm(Builder *b, const Value *operands, int count, bool is_rms, double epsilon) {
  Shape shape = shape_of(b->program, operands[0]);
  Shape column = shape_retyped(shape_reduced(shape, 1U << (shape.rank - 1), true), SHARDC_F32);
  g_autofree char *keywords = g_strdup_printf("'epsilon': %s", float_literal(b->program, epsilon));
  Op norm = build_kernel_op(b, norm_target(is_rms), keywords, operands, count,
                            (Shape[]){shape, column, column}, is_rms ? 2 : 3);
  set_attr(norm, "epsilon", float_attr(b->program->context, epsilon));
  return norm;
}

static void replace_norm(Program *program, Op op) {
  Builder b = builder_before(program, op);
  Value operands[3];
  int count = copy_operands(op, operands);
  Op norm = build_norm(&b, operands, count, attr_flag(op, "rms"), attr_float(op, "epsilon", 0));
  replace_op(op, (Value[]){result(norm, 0)});
}

// The forward op that has the statistics of x, or else a new one.
static Op find_statistics(Builder *b, Value x, bool is_rms, double epsilon) {
  Op norm = find_kernel_op(b, x, norm_target(is_rms)), widening = defining_op(x);
  if (!norm.ptr && op_kind(widening) == OP_CAST &&
      dtype_has_kernels(dtype_of(operand(widening, 0))))
    norm = find_kernel_op(b, operand(widening, 0), norm_target(is_rms));
  return norm.ptr && attr_float(norm, "epsilon", 0) == epsilon
             ? norm
             : build_norm(b, &x, 1, is_rms, epsilon);
}

// The sum of dy * normal over all rows, which is the gain's gradient; or NO_OP.
static Op find_gain_gradient(Program *program, Value dy, const Bindings *bindings, Op after) {
  FOR_EACH_USE(use, dy) {
    Op product = use_owner(use);
    Op sum = op_kind(product) == OP_MUL ? only_user(result(product, 0)) : NO_OP;
    Bindings found = *bindings;
    found.at['d' - 'a'] = dy;
    if (op_kind(sum) == OP_REDUCE && attr_is(sum, "kind", "sum") && rank_of(result(sum, 0)) == 1 &&
        attr_dim_mask(sum, rank_of(dy)) == (1U << (rank_of(dy) - 1)) - 1 &&
        same_block(sum, after) && mlirOperationIsBeforeInBlock(after, sum) &&
        match_pattern(program, "(mul d n)", result(product, 0), &found))
      return sum;
  }
  return NO_OP;
}

// As gradient_layer_norm builds it. g is the output's gradient times any gain.
#define PROJECTED(centred)                                                                         \
  "(sub g (mul n=(mul r=(rsqrt (add (mean (mul c=" centred " c)) e)) c) (mean (mul g n))))"

static void fuse_norm_backward(Program *program, Op op) {
  Bindings bindings = {0};
  Value root = result(op, 0);
  bool is_rms = match_pattern(program, "(mul " PROJECTED("x") " r)", root, &bindings);
  double epsilon;
  if (dtype_of(root) != SHARDC_F32 ||
      !(is_rms || match_pattern(program, "(mul (sub " PROJECTED("(sub x (mean x))") " (mean g)) r)",
                                root, &bindings)) ||
      !is_uniform_constant(bound(&bindings, 'e'), &epsilon) ||
      !same_type(bound(&bindings, 'x'), root) || !same_type(bound(&bindings, 'g'), root))
    return;
  Builder b = builder_before(program, op);
  Shape shape = shape_of(program, root), row = {shape.type, 1, {shape.dims[shape.rank - 1]}};
  Value inputs[3] = {bound(&bindings, 'g'), bound(&bindings, 'x')}; // dy, x and the gain
  Op product = defining_op(inputs[0]);
  for (int i = 0; i < 2 && op_kind(product) == OP_MUL && !inputs[2].ptr; i++) {
    Shape gain = operand_shape(&b, product, !i);
    if (same_dims(&gain, &row) && same_type(operand(product, i), root)) {
      inputs[0] = operand(product, i);
      inputs[2] = operand(product, !i);
    }
  }
  Op gain_gradient = inputs[2].ptr ? find_gain_gradient(program, inputs[0], &bindings, op) : NO_OP;
  Op norm = find_statistics(&b, inputs[1], is_rms, epsilon);
  root = narrow_all(root, inputs, inputs[2].ptr ? 3 : 2);
  shape.type = row.type = dtype_of(root);
  // One rank's part of the gain's gradient might overflow in f16.
  gain_gradient = dtype_has_short_range(row.type) ? NO_OP : gain_gradient;

  Value operands[5] = {inputs[0], inputs[1], result(norm, 1), is_rms ? NO_VALUE : result(norm, 2)};
  operands[is_rms ? 3 : 4] = inputs[2];
  Op kernel = build_kernel_op(
      &b, is_rms ? "shardc.rms_norm_backward" : "shardc.layer_norm_backward",
      gain_gradient.ptr ? "'of_gain': true" : "'of_gain': false", operands, 5, SHAPES(shape, row));
  replace_uses(root, result(kernel, 0));
  if (gain_gradient.ptr)
    replace_uses(result(gain_gradient, 0), build_cast(&b, result(kernel, 1), SHARDC_F32));
}

// ---- The steps in their order

static bool pytorch_lacks(Op op) {
  OpKind kind = op_kind(op);
  if (kind == OP_ATTENTION || kind == OP_ATTENTION_BACKWARD)
    return !pytorch_has_attention(op);
  return (kind == OP_SOFTMAX || kind == OP_LOG_SOFTMAX) && attr_flag(op, "keeps_infinity");
}

static void decompose_lacking_ops(Program *program) {
  bool changed = false;
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (!pytorch_lacks(op))
      continue;
    Builder b = builder_before(program, op);
    Value results[MAX_FOLDED_RESULTS];
    op_info(op)->decompose(&b, op, results);
    replace_op(op, results);
    changed = true;
  }
  if (changed)
    expand_ops(program);
}

// The used ops of a kind that give floats. Of a tree of adds it has only the root.
static GArray *find_roots(Program *program, OpKind kind) {
  erase_unused_ops(mlirModuleGetBody(program->module));
  GArray *roots = ops_of_kind(program, kind);
  guint count = 0;
  FOR_EACH_ITEM(Op, op, roots) {
    Value value = result(*op, 0);
    if (dtype_is_float(dtype_of(value)) && !(kind == OP_ADD && op_kind(only_user(value)) == OP_ADD))
      g_array_index(roots, Op, count++) = *op;
  }
  return g_array_set_size(roots, count);
}

static OpKind root_kind(const Activation *activation) {
  return activation->terms[1]                           ? OP_ADD
         : g_str_has_prefix(*activation->terms, "(mul") ? OP_MUL
                                                        : OP_WHERE;
}

void choose_kernels(Program *program) {
  decompose_lacking_ops(program);
  g_autoptr(GArray) norms = ops_of_kind(program, OP_LAYER_NORM);
  FOR_EACH_ITEM(Op, op, norms) {
    replace_norm(program, *op);
  }
  g_autoptr(GArray) products = find_roots(program, OP_MUL);
  FOR_EACH_ITEM(Op, op, products) {
    fuse_norm_backward(program, *op);
  }
  for (size_t i = 0; i < G_N_ELEMENTS(activations); i++) {
    g_autoptr(GArray) roots = find_roots(program, root_kind(&activations[i]));
    FOR_EACH_ITEM(Op, op, roots) {
      fuse_activation(program, &activations[i], *op);
    }
  }
  g_autoptr(GArray) choices = find_roots(program, OP_WHERE);
  FOR_EACH_ITEM(Op, op, choices) {
    fuse_relu_backward(program, *op);
  }
}
