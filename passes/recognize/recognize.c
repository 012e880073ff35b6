// --spmd-recognize: finds the network ops in their decomposed forms, on simplified IR.
#include "lib/transforms/differentiate.h"
#include "passes/passes.h"
#include "passes/recognize/rules.h"

// Most ops are far from any pattern. A rule that is slow to fail only looks at the ops that follow
// an op which it needs, with no einsum between.
enum { ANYWHERE = 0, NEAR_EXPONENTIAL = 1 << 0, NEAR_ROOT = 1 << 1, NEAR_CENTRING = 1 << 2 };

typedef struct {
  OpKind kind;
  unsigned place;
  Recognizer *rule; // NULL ends a table
  bool is_final;    // builds an op that has no gradient
} Entry;

static const Entry formulas[] = {
    {OP_GATHER, ANYWHERE, diagonal_rule},
    {OP_SCATTER, ANYWHERE, diagonal_rule},
    {OP_ABS, NEAR_EXPONENTIAL, absolute_sum_rule},
    {OP_ADD, NEAR_EXPONENTIAL, absolute_slope_rule},
    {OP_SUB, NEAR_EXPONENTIAL, absolute_slope_rule},
    {OP_DIV, ANYWHERE, sigmoid_rule},
    {OP_DIV, NEAR_EXPONENTIAL, softmax_rule},
    {OP_MUL, NEAR_EXPONENTIAL, softmax_rule},
    {OP_MUL, NEAR_EXPONENTIAL, softmax_backward_rule},
    {OP_ADD, NEAR_EXPONENTIAL, softmax_backward_rule},
    {OP_SUB, NEAR_EXPONENTIAL, softmax_backward_rule},
    {OP_SUB, NEAR_EXPONENTIAL, log_softmax_rule},
    {OP_SUB, NEAR_EXPONENTIAL, normalizer_loss_rule},
    {OP_ADD, NEAR_EXPONENTIAL, log_softmax_backward_rule},
    {OP_SUB, NEAR_EXPONENTIAL, log_softmax_backward_rule},
    {OP_ADD, NEAR_EXPONENTIAL, normalizer_backward_rule, .is_final = true},
    {OP_ADD, NEAR_EXPONENTIAL, shift_slope_rule},
    {OP_MUL, NEAR_ROOT, norm_rule},
    {OP_DIV, NEAR_ROOT, norm_rule},
    {OP_REDUCE, NEAR_CENTRING, centred_sum_rule},
    {0},
};

// These build on the formulas' results, or would spoil their patterns.
static const Entry compounds[] = {
    {OP_GATHER, ANYWHERE, embedding_rule},
    {OP_SCATTER, ANYWHERE, embedding_backward_rule},
    {OP_GATHER, NEAR_EXPONENTIAL, picked_log_probability_rule},
    {OP_REDUCE, NEAR_EXPONENTIAL, one_hot_loss_rule},
    {OP_LOG_SOFTMAX_BACKWARD, ANYWHERE, loss_backward_rule, .is_final = true},
    {OP_MUL, NEAR_ROOT, gain_rule},
    {OP_ADD, NEAR_ROOT, bias_rule},
    {OP_REDUCE, NEAR_CENTRING, moments_rule, .is_final = true},
    {0},
};

// This would hide x - logsumexp(x) from the loss's rules.
static const Entry leftovers[] = {
    {OP_ADD, NEAR_EXPONENTIAL, log_sum_exp_rule, .is_final = true},
    {0},
};

static unsigned places_started(Op op, OpKind kind) {
  switch (kind) {
  case OP_EXP:
    return op_kind(defining_op(operand(op, 0))) == OP_NEG ? 0 : NEAR_EXPONENTIAL;
  case OP_SOFTMAX:
  case OP_LOG_SOFTMAX:
    return NEAR_EXPONENTIAL;
  case OP_SQRT:
  case OP_RSQRT:
    return only_user(result(op, 0)).ptr ? NEAR_ROOT : 0;
  case OP_LAYER_NORM:
    return NEAR_ROOT;
  case OP_SUB:
    return NEAR_CENTRING;
  default:
    return 0;
  }
}

static Value apply_rules(Program *program, const Entry *rules, Op op, OpKind kind, unsigned places,
                         bool awaits_gradient) {
  for (const Entry *entry = rules; entry->rule; entry++) {
    if (entry->kind != kind || entry->place & ~places || (entry->is_final && awaits_gradient) ||
        is_annotated(op))
      continue;
    Builder b = builder_before(program, op);
    Value replacement = entry->rule(&b, view_of(program, result(op, 0)));
    if (replacement.ptr)
      return replacement;
  }
  return NO_VALUE;
}

// Replaced ops stay until the sweep ends, so that the list of ops stays valid.
static void sweep(Program *program, Op function, const Entry *rules, bool awaits_gradient) {
  g_autoptr(GArray) ops = collect_ops(function);
  g_autoptr(GHashTable) near = g_hash_table_new(NULL, NULL); // the places of each value
  bool changed = false;
  for (guint i = 0; i < ops->len; i++) {
    Op op = g_array_index(ops, Op, i);
    OpKind kind = op_kind(op);
    if (kind == OP_EINSUM || result_count(op) == 0)
      continue;
    unsigned places = places_started(op, kind);
    for (int k = 0, count = operand_count(op); k < count; k++)
      places |= GPOINTER_TO_UINT(g_hash_table_lookup(near, operand(op, k).ptr));
    Value value = result(op, 0),
          replacement = apply_rules(program, rules, op, kind, places, awaits_gradient);
    if (replacement.ptr) {
      mlirValueReplaceAllUsesOfWith(value, replacement);
      value = replacement;
      changed = true;
    }
    if (places)
      g_hash_table_insert(near, (void *)value.ptr, GUINT_TO_POINTER(places));
  }
  if (changed)
    erase_unused_ops(op_block(function, 0));
}

bool recognize(Program *program, const Options *options G_GNUC_UNUSED) {
  g_autoptr(GArray) gradients = ops_of_kind(program, OP_GRADIENT);
  bool awaits_gradient = gradients->len > 0;
  // A value that a derivative is taken with respect to has to stay, and to keep its users.
  if (awaits_gradient && has_inner_gradient_input(program))
    return true;
  FOR_EACH_FUNCTION(function, program) {
    if (!op_block(function, 0).ptr)
      continue;
    sweep(program, function, formulas, awaits_gradient);
    sweep(program, function, compounds, awaits_gradient);
    sweep(program, function, leftovers, awaits_gradient);
    recognize_attention(program, function, awaits_gradient);
    erase_unused_ops(op_block(function, 0));
  }
  return true;
}
