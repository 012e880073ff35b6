// Builds spmd.attention and its backward op in place of the einsums that attention.c has found.
#include "lib/ops/lse.h"
#include "passes/recognize/attention.h"
#include "runtime/core/elements.h"

#include <math.h>

// The attention op's operands and attributes, which its backward op repeats.
typedef struct {
  Equation equation;
  Value operands[8];
  int count;
  char causal[3];
  bool may_be_empty; // all scores of some query may be -inf
} AttentionCall;

static void add_operand(Builder *b, AttentionCall *call, View view, char last, DType type) {
  char *term = call->equation.inputs[call->equation.count++];
  for (const char *letter = view.dims; *letter; letter++)
    if (*letter != UNIT && *letter != last)
      term_append(term, *letter);
  if (last)
    term_append(term, last);
  call->operands[call->count++] = build_cast(b, arrange(b, view, term), type);
}

static ScoreLetters score_letters(const Attention *a) {
  ScoreLetters letters = {.key = a->keys.letter};
  g_strlcpy(letters.all, a->weights.dims, sizeof(Term));
  g_strlcpy(letters.of_keys, a->k.dims, sizeof(Term));
  return letters;
}

static bool is_causal(const Attention *a, Mask mask) {
  ScoreLetters letters = score_letters(a);
  return match_causal(mask, &letters, &(Causal){0});
}

// Reads a bias that is 0 where a mask lets a key be seen, and *fill elsewhere.
static bool read_bias_mask(View bias, Mask *mask, double *fill) {
  Product product = product_of(bias);
  if (product.count == 1 && product.powers[0] == 1 && view_kind(product.factors[0]) != OP_WHERE) {
    View factor = product.factors[0];
    bool inverted = view_equals(input_of(factor, OP_SUB, 0), 1);
    *mask = (Mask){input_of(inverted ? view_input(factor, 1) : factor, OP_CAST, 0), !inverted};
    *fill = product.coefficient;
    return mask->test.value.ptr && dtype_of(mask->test.value) == SHARDC_I1;
  }
  bool hides = view_equals(input_of(bias, OP_WHERE, 2), 0);
  *mask = (Mask){input_of(bias, OP_WHERE, 0), hides};
  return view_equals(input_of(bias, OP_WHERE, 1 + hides), 0) &&
         view_is_number(input_of(bias, OP_WHERE, 2 - hides), fill);
}

// In (score + bias) * scale, a large 16-bit bias swamps the score. The op adds the two scaled
// terms, where that happens only if the scaled bias is rounded to its own type again.
static float scaled_fill(const ScoreSteps *steps, double fill) {
  float scaled = (float)(fill * steps->bias_scale);
  DType type = dtype_of(steps->bias.value);
  return type == SHARDC_F16    ? float_of_f16(f16_of_float(scaled))
         : type == SHARDC_BF16 ? float_of_bf16(bf16_of_float(scaled))
                               : scaled;
}

// Scales and rounds a bias tensor as scaled_fill does a number.
static Value build_scaled_bias(Builder *b, const Attention *a, DType type) {
  const ScoreSteps *steps = &a->steps;
  Product scaled = {steps->bias_scale, 1, {peel_exact(steps->bias)}, {1}};
  DType own = steps->bias_scale == 1 ? type : dtype_of(steps->bias.value);
  return build_cast(b, build_product(b, &scaled, a->weights.dims, own), type);
}

// The op computes a causal bias itself, so that it need not be stored.
static void turn_bias_into_mask(Attention *a) {
  ScoreSteps *steps = &a->steps;
  Mask mask;
  double fill;
  if (steps->mask_count > 0 || !read_bias_mask(steps->bias, &mask, &fill) ||
      !(scaled_fill(steps, fill) < INFINITY) || !is_causal(a, mask))
    return;
  steps->fill = scaled_fill(steps, fill);
  steps->adds_fill = true;
  steps->masks[steps->mask_count++] = mask;
  steps->bias = no_view();
}

// Whether every user reads the value only after it was rounded to `type`.
static bool is_rounded_to(Value value, DType type, int budget) {
  if (dtype_of(value) == type)
    return true;
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    OpKind kind = op_kind(user);
    bool keeps = kind == OP_CAST || kind == OP_RESHAPE || kind == OP_TRANSPOSE;
    if (!keeps || budget == 0 || !is_rounded_to(result(user, 0), type, budget - 1))
      return false;
  }
  return true;
}

// The op's tensors share one type. A 16-bit one must not round what the program keeps in f32: a
// bias of 1000 would be off by 2 in bf16.
static DType common_type(const Attention *a) {
  DType type = dtype_of(peel_exact(a->q).value);
  Value bias = peel_exact(a->steps.bias).value;
  bool fits = dtype_of(peel_exact(a->k).value) == type &&
              dtype_of(peel_exact(a->v).value) == type &&
              (!bias.ptr || (dtype_of(bias) == type && a->steps.bias_scale == 1)) &&
              (!a->output.op.ptr || is_rounded_to(a->output.result.value, type, 4));
  return fits ? type : SHARDC_F32;
}

static bool has_finite_fill(const Attention *a) {
  return a->steps.mask_count > 0 && !isinf(a->steps.fill);
}

static AttentionCall build_call(Builder *b, const Attention *a) {
  DType type = common_type(a);
  AttentionCall call = {0};
  add_operand(b, &call, a->q, KEY_WIDTH, type);
  add_operand(b, &call, a->k, KEY_WIDTH, type);
  add_operand(b, &call, a->v, VALUE_WIDTH, type);
  replace_letter(call.equation.inputs[0], KEY_WIDTH, VALUE_WIDTH, call.equation.output);

  ScoreLetters letters = score_letters(a);
  MaskParts parts = {0};
  for (int i = 0; i < a->steps.mask_count; i++)
    split_mask(b, a->steps.masks[i], &letters, &parts);
  call.causal[0] = parts.causal.query;
  call.causal[1] = letters.key;
  Value mask = parts.rest;
  const Affine *offset = &parts.causal.offset;
  call.may_be_empty =
      (mask.ptr || offset->constant < 0 || offset->scalar_count) && !has_finite_fill(a);
  if (a->steps.bias.value.ptr) {
    Value bias = build_scaled_bias(b, a, type);
    mask = mask.ptr ? build_where(b, mask, bias, build_scalar(b, type, -INFINITY)) : bias;
    call.may_be_empty = true;
  }
  if (mask.ptr)
    add_operand(b, &call, view_as(b->program, mask, a->weights.dims), 0, dtype_of(mask));
  call.operands[call.count] = build_causal_offset(b, &parts.causal);
  call.count += call.operands[call.count].ptr != NULL;
  return call;
}

// The precision that all of the attention's einsums allow, if they agree.
static MlirAttribute common_precision(const Attention *a) {
  MlirAttribute precision = attr(view_op(a->steps.end), "precision");
  const Op others[] = {a->output.op, a->dq.op, a->dk.op, a->dv.op};
  for (size_t i = 0; i < G_N_ELEMENTS(others); i++)
    if (others[i].ptr && attr(others[i], "precision").ptr != precision.ptr)
      return NO_ATTR;
  return precision;
}

static Op build_attention_op(Builder *b, OpKind kind, const Attention *a, const AttentionCall *call,
                             const Shape *shapes, int count) {
  MlirContext context = b->program->context;
  const ScoreSteps *steps = &a->steps;
  bool rounds = steps->score_type != SHARDC_F32 &&
                (steps->bias.value.ptr || (steps->adds_fill && has_finite_fill(a)));
  MlirAttribute fill = has_finite_fill(a) ? float_attr(context, a->steps.fill) : NO_ATTR;
  DType scores = dtype_of(result(view_op(steps->end), 0));
  bool is_narrow = scores == dtype_of(call->operands[0]) && scores != dtype_computed(scores);
  b->precision = common_precision(a);
  return build_op(b, kind, call->operands, call->count, shapes, count,
                  ATTRS(text_attr(b, "equation", equation_text(b->program, &call->equation)),
                        {"scale", float_attr(context, a->steps.scale)},
                        text_attr(b, "causal", *call->causal ? call->causal : NULL),
                        {a->steps.adds_fill ? "causal_bias" : "fill", fill},
                        text_attr(b, "score_type", rounds ? dtype_name(steps->score_type) : NULL),
                        {"narrow_scores", flag_attr(context, is_narrow)}));
}

static void replace_use(Builder *b, const EinsumUse *use, Value value, const char *letters) {
  if (!use->op.ptr)
    return;
  Value replacement = conform(b, view_as(b->program, value, letters), use->result);
  replace_uses(use->result.value, replacement);
}

// Our op gives zeros to a query whose scores are all -inf, where the softmax gives NaN.
static Value nan_where_empty(Builder *b, Op forward) {
  Value output = result(forward, 0), lse = result(forward, 1);
  lse = build_slice(b, lse, rank_of(lse) - 1, LSE_VALUE, 1);
  Value empty = build_compare(b, "eq", lse, build_scalar(b, SHARDC_F32, -INFINITY));
  return build_where(b, empty, build_scalar(b, dtype_of(output), NAN), output);
}

static bool comes_before(GHashTable *positions, Op a, Op b) {
  return g_hash_table_lookup(positions, a.ptr) < g_hash_table_lookup(positions, b.ptr);
}

static bool is_ready(GHashTable *positions, View view, Op place) {
  Op op = view_op(view);
  return !op.ptr ||
         (g_hash_table_contains(positions, op.ptr) && comes_before(positions, op, place));
}

static Op build_forward(Builder *b, const Attention *a, const AttentionCall *call) {
  const char *letters = call->equation.output;
  Shape output =
      term_shape(b->program, &call->equation, call->operands, letters, dtype_of(call->operands[0]));
  Shape lse = lse_record_shape(shape_reduced(output, 1U << (output.rank - 1), false));
  return build_attention_op(b, OP_ATTENTION, a, call, SHAPES(output, lse));
}

static void replace_gradients(Builder *b, const Attention *a, AttentionCall *call, Op forward) {
  Value grad = arrange(b, a->grad, call->equation.output);
  call->count += copy_results(forward, call->operands + call->count);
  call->operands[call->count++] = build_cast(b, grad, dtype_of(result(forward, 0)));
  Shape shapes[3];
  for (int i = 0; i < 3; i++)
    shapes[i] = shape_of(b->program, call->operands[i]);
  Op backward = build_attention_op(b, OP_ATTENTION_BACKWARD, a, call, shapes, 3);
  replace_use(b, &a->dq, result(backward, 0), call->equation.inputs[0]);
  replace_use(b, &a->dk, result(backward, 1), call->equation.inputs[1]);
  replace_use(b, &a->dv, result(backward, 2), call->equation.inputs[2]);
}

void rewrite_attention(Attention *a, GHashTable *positions, bool awaits_gradient) {
  turn_bias_into_mask(a);
  // The backward op has no gradient, and that of a bias needs all the scores anyway.
  if (awaits_gradient && (a->backward.ptr || a->steps.bias.value.ptr))
    return;
  // The op has one mask operand, which cannot hold both a bias and the places of a finite fill.
  if (a->steps.bias.value.ptr && has_finite_fill(a) &&
      !(a->steps.mask_count == 1 && is_causal(a, a->steps.masks[0])))
    return;
  Op second =
      a->dv.op.ptr && comes_before(positions, a->dv.op, a->backward) ? a->dv.op : a->backward;
  Op first = a->output.op;
  if (!first.ptr || (second.ptr && comes_before(positions, second, first)))
    first = second;
  if (!first.ptr || (first.ptr != a->output.op.ptr && !is_ready(positions, a->v, first)))
    return;
  if (second.ptr && second.ptr == a->dv.op.ptr)
    a->grad = a->dv.other;
  else if (second.ptr && !is_ready(positions, a->grad, second))
    return;

  Builder b = builder_before(a->program, first);
  b.location = op_location(view_op(a->weights));
  AttentionCall call = build_call(&b, a);
  Op forward = build_forward(&b, a, &call);
  Value output = call.may_be_empty ? nan_where_empty(&b, forward) : result(forward, 0);
  replace_use(&b, &a->output, output, call.equation.output);
  if (second.ptr) {
    b = builder_before(a->program, second);
    replace_gradients(&b, a, &call, forward);
  }
}
