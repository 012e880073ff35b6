// Attention: two einsums around a softmax, and the four einsums of their derivative.
//
// The match starts at the softmax, walks back through scales, masks and a bias to the einsum of q
// and k, and then classifies the softmax's users: the einsum with v, and the backward ops.
#include "passes/recognize/attention.h"

#include "lib/ops/draft.h"

#include <math.h>
#include <string.h>

enum { MAX_STEPS = 10 };

// Follows scales, masks and, on the way to an einsum, one bias. `goal` is the op to arrive at.
static bool follow_steps(View view, OpKind goal, ScoreSteps *steps, int budget) {
  DType type = view.value.ptr ? dtype_of(peel_exact(view).value) : SHARDC_F32;
  if (type != SHARDC_F32 && !steps->bias.value.ptr)
    steps->score_type = type;
  view = peel(view);
  OpKind kind = view_kind(view);
  steps->end = view;
  if (kind == goal || budget == 0)
    return kind == goal;
  if (kind == OP_MUL || kind == OP_DIV) {
    Product product = product_of(view);
    steps->scale *= product.coefficient;
    product.coefficient = 1;
    return follow_steps(sole_factor(&product), goal, steps, budget - 1);
  }
  for (int side = 0; side < 2 && (kind == OP_WHERE || kind == OP_ADD); side++) {
    ScoreSteps further = *steps;
    double fill;
    if (kind == OP_ADD) {
      // The op rounds after it has scaled, when the lowest f16 mask would no longer be finite.
      bool outgrows_f16 = dtype_of(view.value) == SHARDC_F16 && fabs(steps->scale) > 1;
      if (goal != OP_EINSUM || steps->bias.value.ptr || outgrows_f16)
        return false;
      further.bias = view_input(view, !side);
      further.bias_scale = steps->scale;
    } else {
      if (!view_is_number(view_input(view, 2 - side), &fill) || steps->mask_count == MAX_MASKS)
        continue;
      fill = (float)(fill * steps->scale);
      // The op has one fill, and adds no bias to it.
      bool hides = fill < INFINITY && (steps->mask_count == 0 || fill == steps->fill) &&
                   (isinf(fill) || !steps->bias.value.ptr);
      if (goal == OP_EINSUM ? !hides : fill != 0)
        continue;
      further.masks[further.mask_count++] = (Mask){view_input(view, 0), side};
      further.fill = fill;
    }
    if (follow_steps(view_input(view, side + (kind == OP_WHERE)), goal, &further, budget - 1)) {
      *steps = further;
      return true;
    }
  }
  return false;
}

static bool trace(View view, OpKind goal, ScoreSteps *steps) {
  *steps = (ScoreSteps){.scale = 1, .score_type = SHARDC_F32};
  return follow_steps(view, goal, steps, MAX_STEPS);
}

// The operands of an einsum that contracts one dimension.
static bool read_contraction(View view, char width, View operands[2]) {
  if (view_kind(view) != OP_EINSUM || operand_count(view_op(view)) != 2)
    return false;
  Equation equation = equation_of(view_op(view));
  char contracted[2];
  for (int i = 0; i < 2; i++) {
    operands[i] = view_through(view.program, operand(view_op(view), i), equation.inputs[i],
                               equation.output, view.dims, width, 1);
    if (!operands[i].value.ptr)
      return false;
    contracted[i] = equation.inputs[i][term_find(operands[i].dims, width)];
  }
  return contracted[0] == contracted[1];
}

static bool has_letters(View view, const char *letters) {
  return view.value.ptr && letters_within(view.dims, letters) && letters_within(letters, view.dims);
}

void replace_letter(const char *letters, char from, char to, Term replaced) {
  g_strlcpy(replaced, letters, sizeof(Term));
  replaced[term_find(letters, from)] = to;
}

// Views an einsum whose operand `index` leads to `goal`, which has the softmax's letters.
static bool read_use(const Attention *a, Op einsum, int index, OpKind goal, char width,
                     EinsumUse *use, ScoreSteps *steps) {
  Equation equation = equation_of(einsum);
  View own = view_as(a->program, operand(einsum, index), equation.inputs[index]);
  if (!trace(own, goal, steps) || !has_letters(own, steps->end.dims))
    return false;
  Term from, letters = "";
  g_strlcpy(from, steps->end.dims, sizeof from);
  for (int d = 0; own.dims[d]; d++)
    letters[d] = own.dims[d] == UNIT ? (char)UNIT : a->weights.dims[term_find(from, own.dims[d])];
  *use = (EinsumUse){einsum,
                     view_through(a->program, operand(einsum, !index), equation.inputs[!index],
                                  from, a->weights.dims, width, 1),
                     view_through(a->program, result(einsum, 0), equation.output, from,
                                  a->weights.dims, width, 1)};
  return use->other.value.ptr && use->result.value.ptr &&
         trace(view_as(a->program, own.value, letters), goal, steps);
}

static bool same_steps(const ScoreSteps *forward, const ScoreSteps *backward) {
  bool same = fabs(backward->scale / forward->scale - 1) < 1e-6 &&
              backward->mask_count == forward->mask_count;
  for (int i = 0; same && i < forward->mask_count; i++) {
    const Mask *mine = &forward->masks[i], *other = &backward->masks[forward->mask_count - 1 - i];
    same = mine->hides == other->hides && same_view(mine->test, other->test);
  }
  return same;
}

// Stores `view` in an empty *kept. Otherwise checks that the two are the same.
static bool assign_or_compare(View *kept, View view) {
  if (kept->value.ptr)
    return same_view(*kept, view);
  *kept = view;
  return view.value.ptr;
}

static bool assign_once(EinsumUse *slot, EinsumUse use) {
  bool free = !slot->op.ptr;
  *slot = use;
  return free;
}

static bool read_weights_use(Attention *a, Op einsum, int index) {
  EinsumUse use;
  ScoreSteps steps;
  if (!read_use(a, einsum, index, OP_SOFTMAX, VALUE_WIDTH, &use, &steps) ||
      !same_value(steps.end.value, a->weights.value) || steps.scale != 1 || steps.mask_count > 0)
    return false;
  if (term_has(use.other.dims, a->keys.letter))
    return assign_once(&a->output, use) && assign_or_compare(&a->v, use.other);
  return assign_once(&a->dv, use) && assign_or_compare(&a->grad, use.other);
}

static bool read_gradient_use(Attention *a, Op einsum, int index) {
  EinsumUse use;
  ScoreSteps steps;
  if (!read_use(a, einsum, index, OP_SOFTMAX_BACKWARD, KEY_WIDTH, &use, &steps) ||
      !same_value(steps.end.value, result(a->backward, 0)) || !same_steps(&a->steps, &steps))
    return false;
  if (same_view(use.other, a->k))
    return assign_once(&a->dq, use) && has_letters(use.result, a->q.dims);
  return same_view(use.other, a->q) && assign_once(&a->dk, use) &&
         has_letters(use.result, a->k.dims);
}

typedef bool ReadUse(Attention *a, Op einsum, int index);

static bool read_backward(Attention *a, Op backward);

// The fused op must replace every use of the scores, or they would be computed twice.
static bool read_uses(Attention *a, Value value, ReadUse *read, int budget) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    OpKind kind = op_kind(user);
    int index = use_index(use);
    bool understood;
    if (is_annotated(user) || !same_block(user, view_op(a->weights)))
      understood = false;
    else if (kind == OP_EINSUM)
      understood = operand_count(user) == 2 && read(a, user, index);
    else if (kind == OP_SOFTMAX_BACKWARD)
      understood = index == 0 && same_value(value, a->weights.value) && read_backward(a, user);
    else
      understood = budget > 0 &&
                   (op_has(user, TRAIT_ELEMENTWISE) || only_reformats(a->program, user)) &&
                   read_uses(a, result(user, 0), read, budget - 1);
    if (!understood)
      return false;
  }
  return true;
}

static bool read_backward(Attention *a, Op backward) {
  View output = view_as(a->program, result(backward, 0), a->weights.dims), operands[2];
  if (a->backward.ptr || softmax_row(output).letter != a->keys.letter ||
      !read_contraction(peel(view_input(output, 1)), VALUE_WIDTH, operands))
    return false;
  a->backward = backward;
  int v = term_has(operands[1].dims, a->keys.letter);
  return assign_or_compare(&a->v, operands[v]) && assign_or_compare(&a->grad, operands[!v]) &&
         read_uses(a, output.value, read_gradient_use, MAX_STEPS);
}

static bool letters_fit(const Attention *a) {
  Term queries, outputs, values;
  replace_letter(a->weights.dims, a->keys.letter, KEY_WIDTH, queries);
  replace_letter(a->weights.dims, a->keys.letter, VALUE_WIDTH, outputs);
  replace_letter(a->k.dims, KEY_WIDTH, VALUE_WIDTH, values);
  return has_letters(a->q, queries) && has_letters(a->v, values) &&
         (!a->output.op.ptr || has_letters(a->output.result, outputs)) &&
         (!a->backward.ptr || has_letters(a->grad, outputs)) &&
         (!a->dv.op.ptr || (a->backward.ptr && has_letters(a->dv.result, values)));
}

static bool has_fixed_width(View view, char width) {
  return !size_symbols(shape_of(view.program, view.value).dims[term_find(view.dims, width)]);
}

static bool match_attention(Program *program, Op softmax, Attention *a) {
  *a = (Attention){program, view_of(program, result(softmax, 0))};
  a->keys = softmax_row(a->weights);
  View operands[2];
  if (a->keys.letter == UNIT || !trace(view_input(a->weights, 0), OP_EINSUM, &a->steps) ||
      !(a->steps.scale > 0) || !read_contraction(a->steps.end, KEY_WIDTH, operands))
    return false;
  int k = term_has(operands[1].dims, a->keys.letter);
  a->k = operands[k];
  a->q = operands[!k];
  return term_has(a->k.dims, a->keys.letter) &&
         read_uses(a, a->weights.value, read_weights_use, MAX_STEPS) && letters_fit(a) &&
         has_fixed_width(a->k, KEY_WIDTH) && has_fixed_width(a->v, VALUE_WIDTH);
}

// Where attention stays spelled out, as with dropout, its einsums still need no repeated heads:
// "hsd,htd->hst" on keys that repeat each head becomes "hgsd,htd->hgst" on the distinct ones.
Value repeated_heads_rule(Builder *b, View root) {
  EquationDraft draft = draft_of(b, view_op(root));
  Equation *equation = &draft.equation;
  for (int i = 0; i < 2 && draft.count == 2; i++) {
    Repeat repeat;
    Term group;
    if (!match_repeat(b->program, draft.operands[i], &repeat))
      continue;
    char head = equation->inputs[i][repeat.dim], *other = equation->inputs[!i];
    if (!term_has(other, head) || !term_has(equation->output, head) ||
        MAX(strlen(other), strlen(equation->output)) == MAX_RANK ||
        !fresh_letters(equation, 1, group))
      continue;
    Shape distinct = shape_of(b->program, draft.operands[i]);
    distinct.dims[repeat.dim] = repeat.parts.dims[0];
    draft.operands[i] = build_reshape(b, repeat.source, distinct);
    draft.operands[!i] = split_dim(b, draft.operands[!i], term_find(other, head), &repeat.parts);
    insert_after(other, head, group);
    insert_after(equation->output, head, group);
    Shape shape = draft_shape(&draft, equation->output, 0);
    return build_reshape(b, result(build_draft(&draft, &shape), 0),
                         shape_of(b->program, root.value));
  }
  return NO_VALUE;
}

void recognize_attention(Program *program, Op function, bool awaits_gradient) {
  g_autoptr(GArray) ops = collect_ops(function);
  g_autoptr(GHashTable) positions = g_hash_table_new(NULL, NULL);
  FOR_EACH_ITEM(Op, op, ops)
  g_hash_table_insert(positions, op->ptr, op);
  Attention a;
  FOR_EACH_ITEM(Op, op, ops)
  if (op_kind(*op) == OP_SOFTMAX && !is_annotated(*op) && match_attention(program, *op, &a))
    rewrite_attention(&a, positions, awaits_gradient);
}
