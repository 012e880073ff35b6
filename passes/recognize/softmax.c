// Softmax, log-softmax, log-sum-exp and their derivatives. All rest on e = exp(x - max(x)) and
// s = sum(e): JAX differentiates e / s as it stands, so its derivatives use e and s, not the
// softmax.
#include "passes/recognize/rules.h"

#include <math.h>

typedef struct {
  View exp, shifted, input, max; // exp(shifted), and shifted = input - max
  Row row;
  bool is_guarded; // max is 0 in place of an infinite one
} ShiftedExp;

// logsumexp subtracts where(|max| < inf, max, 0).
static View without_finite_guard(View max) {
  View inner = input_of(max, OP_WHERE, 1), size, bound;
  bool guards = match_compare(input_of(max, OP_WHERE, 0), "lt", &size, &bound) &&
                view_equals(bound, INFINITY) && same_view(input_of(size, OP_ABS, 0), inner) &&
                view_equals(input_of(max, OP_WHERE, 2), 0);
  return guards ? inner : max;
}

// An op that is built on `input` has its type, which must be as precise as that of `output`.
static bool is_as_precise(View input, View output) {
  return input.value.ptr &&
         (dtype_of(input.value) == SHARDC_F32 || dtype_of(input.value) == dtype_of(output.value));
}

static bool match_exponential(View view, ShiftedExp *e) {
  e->exp = peel(view);
  if (view_kind(e->exp) != OP_EXP)
    return false;
  e->shifted = view_input(e->exp, 0);
  e->input = input_of(e->shifted, OP_SUB, 0);
  e->max = input_of(e->shifted, OP_SUB, 1);
  if (!is_as_precise(e->input, e->exp))
    return false;
  View max = peel(without_finite_guard(e->max));
  e->is_guarded = !same_view(max, e->max);
  for (int d = 0; e->input.dims[d]; d++)
    if (e->input.dims[d] != UNIT && !term_has(max.dims, e->input.dims[d])) {
      e->row = view_row(e->input, d);
      return same_view(reduced_input(max, "max", e->row), e->input);
    }
  return false;
}

static bool match_sum(View view, ShiftedExp *e) {
  view = peel(view);
  if (view_kind(view) != OP_REDUCE)
    return false;
  Shape shape = shape_of(view.program, operand(view_op(view), 0));
  Row row = {'A', 1};
  for (int d = 0; d < shape.rank; d++)
    if (attr_dim_mask(view_op(view), shape.rank) >> d & 1 && shape.dims[d] != 1)
      row.size = shape.dims[d];
  return match_exponential(reduced_input(view, "sum", row), e) && e->row.letter == row.letter;
}

// Whether the exponentials are only multiplied, divided and summed. If they are kept for something
// else, as for the backward loop of a scan, a softmax beside them would double the work.
static bool stays_in_formulas(Program *program, Value value, int depth) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    OpKind kind = op_kind(user);
    if (kind != OP_MUL && kind != OP_DIV && kind != OP_REDUCE &&
        !(depth < 4 && only_reformats(program, user) &&
          stays_in_formulas(program, result(user, 0), depth + 1)))
      return false;
  }
  return true;
}

// The one op of this kind on `input`. It stands right after the input, where every rule can use it.
static View shared_row_op(Builder *b, OpKind kind, View input, Row row, bool keeps_infinity) {
  int dim = term_find(input.dims, row.letter);
  Builder after = builder_at(b, input.value);
  for (Op op = after.before; op_kind(op) == OP_SOFTMAX || op_kind(op) == OP_LOG_SOFTMAX;
       op = op_next(op))
    if (op_kind(op) == kind && same_value(operand(op, 0), input.value) &&
        attr_dim(op, rank_of(input.value)) == dim && !is_annotated(op) &&
        attr_flag(op, "keeps_infinity") == keeps_infinity)
      return view_as(b->program, result(op, 0), input.dims);
  Value built = build(&after, kind, VALUES(input.value), shape_of(b->program, input.value),
                      ATTRS(number_attr(b, "dim", dim),
                            {"keeps_infinity", flag_attr(b->program->context, keeps_infinity)}));
  return view_as(b->program, built, input.dims);
}

Row softmax_row(View view) {
  return view_row(view, attr_dim(view_op(view), rank_of(view.value)));
}

Logits softmax_logits(View view) {
  return (Logits){view_input(view, 0), softmax_row(view),
                  attr_flag(view_op(view), "keeps_infinity")};
}

View take_kind(Product *product, OpKind kind) {
  for (int i = 0; i < product->count; i++)
    if (product->powers[i] == 1 && view_kind(product->factors[i]) == kind)
      return take_factor(product, i);
  return no_view();
}

static bool take_view(Product *product, View view) {
  for (int i = 0; i < product->count; i++)
    if (product->powers[i] == 1 && same_view(product->factors[i], view))
      return take_factor(product, i).value.ptr;
  return false;
}

static bool take_exponential(Product *product, ShiftedExp *e) {
  for (int i = 0; i < product->count; i++)
    if (product->powers[i] == 1 && match_exponential(product->factors[i], e) &&
        stays_in_formulas(e->exp.program, e->exp.value, 0))
      return take_factor(product, i).value.ptr;
  return false;
}

// Takes out the factors that are the sum of `e` along the row, and returns their total power.
static int take_sums(Product *product, View e, Row row) {
  int power = 0;
  for (int i = product->count - 1; i >= 0; i--)
    if (same_view(reduced_input(product->factors[i], "sum", row), e)) {
      power += product->powers[i];
      take_factor(product, i);
    }
  return power;
}

// Rewrites c * sum(p) as sum(c * p), where c is constant along the row, and leaves c * p.
static bool move_into_sum(Product *product, Row row) {
  if (product_varies(product, row.letter))
    return false;
  for (int i = 0; i < product->count; i++) {
    View summand = reduced_input(product->factors[i], "sum", row);
    if (product->powers[i] == 1 && summand.value.ptr) {
      take_factor(product, i);
      Product inner = product_of(summand);
      product_multiply(product, &inner);
      return true;
    }
  }
  return false;
}

// A sum of exponentials is not negative.
Value absolute_sum_rule(Builder *b G_GNUC_UNUSED, View root) {
  ShiftedExp e;
  View sum = view_input(root, 0);
  return match_sum(sum, &e) ? sum.value : NO_VALUE;
}

// The derivative of |s| is where(s >= 0, g, 0) - where(s >= 0, 0, g). With g = c / s it is g, also
// where s is NaN.
Value absolute_slope_rule(Builder *b, View root) {
  Product terms[2];
  if (!match_terms(root, terms) || terms[0].count != 1 || terms[1].count != 1)
    return NO_VALUE;
  int first = terms[0].coefficient < 0;
  terms[!first].coefficient *= -1;
  View plus = sole_factor(&terms[first]), minus = sole_factor(&terms[!first]);
  View test = input_of(plus, OP_WHERE, 0), slope = input_of(plus, OP_WHERE, 1), sum, zero;
  ShiftedExp e;
  bool found =
      match_compare(test, "ge", &sum, &zero) && view_equals(zero, 0) && match_sum(sum, &e) &&
      same_view(input_of(slope, OP_DIV, 1), sum) && same_view(input_of(minus, OP_WHERE, 0), test) &&
      same_view(input_of(minus, OP_WHERE, 2), slope) &&
      view_equals(input_of(plus, OP_WHERE, 2), 0) && view_equals(input_of(minus, OP_WHERE, 1), 0);
  return found ? conform(b, slope, root) : NO_VALUE;
}

// c * e / s
Value softmax_rule(Builder *b, View root) {
  Product product = product_of(root);
  ShiftedExp e;
  if (!take_exponential(&product, &e) || take_sums(&product, e.exp, e.row) != -1)
    return NO_VALUE;
  Product softmax = product_of(shared_row_op(b, OP_SOFTMAX, e.input, e.row, e.is_guarded));
  product_multiply(&product, &softmax);
  return conform_product(b, &product, root);
}

static Value build_backward(Builder *b, OpKind kind, View output, const Product *grad, View root) {
  Shape shape = shape_of(b->program, output.value);
  Value g = conform_product(b, grad, output);
  Value dx =
      build(b, kind, VALUES(output.value, g), shape, ATTRS(same_attr(view_op(output), "dim")));
  return conform(b, view_as(b->program, dx, output.dims), root);
}

// Writes a factor that is the softmax e / s as e again, and returns the power of s that this leaves
// out: -1, or 0 if there is no such factor.
static int unfold_softmax(Product *product, const ShiftedExp *e) {
  for (int i = 0; i < product->count; i++) {
    View y = product->factors[i];
    if (product->powers[i] == 1 && view_kind(y) == OP_SOFTMAX &&
        softmax_row(y).letter == e->row.letter && same_view(view_input(y, 0), e->input)) {
      product->factors[i] = e->exp;
      return -1;
    }
  }
  return 0;
}

// y * g - y * sum(y * g), where y is a softmax or e / s.
static Value match_softmax_backward(Builder *b, View root, Product direct, Product mean) {
  ShiftedExp e;
  View y = take_kind(&direct, OP_SOFTMAX);
  if (!y.value.ptr && !take_exponential(&direct, &e))
    return NO_VALUE;
  View factor = y.value.ptr ? y : e.exp;
  Row row = y.value.ptr ? softmax_row(y) : e.row;
  int sums = y.value.ptr ? 0 : -1;
  if (row.letter == UNIT || !letters_within(root.dims, factor.dims) ||
      take_sums(&direct, factor, row) != sums || !take_view(&mean, factor))
    return NO_VALUE;
  int outside = take_sums(&mean, factor, row);
  mean.coefficient *= -1;
  if (!move_into_sum(&mean, row))
    return NO_VALUE;
  // The derivative of a quotient may use the quotient itself, which is a softmax op by now.
  int inside = y.value.ptr ? 0 : unfold_softmax(&mean, &e);
  if (!take_view(&mean, factor) || outside + inside + take_sums(&mean, factor, row) != 2 * sums ||
      !same_product(&direct, &mean))
    return NO_VALUE;
  if (!y.value.ptr)
    y = shared_row_op(b, OP_SOFTMAX, e.input, row, e.is_guarded);
  return build_backward(b, OP_SOFTMAX_BACKWARD, y, &direct, root);
}

// The two terms may stand apart, or share their common factors.
Value softmax_backward_rule(Builder *b, View root) {
  Product product = product_of(root), terms[2];
  for (int i = 0; i < product.count; i++) {
    if (product.powers[i] != 1 || !match_terms(product.factors[i], terms))
      continue;
    Product common = product;
    take_factor(&common, i);
    for (int t = 0; t < 2; t++)
      product_multiply(&terms[t], &common);
    for (int t = 0; t < 2; t++) {
      Value found = match_softmax_backward(b, root, terms[t], terms[!t]);
      if (found.ptr)
        return found;
    }
  }
  return NO_VALUE;
}

// Without stop_gradient on max(x), the derivative adds sum(dx) at the maximum. That sum is 0.
Value shift_slope_rule(Builder *b, View root) {
  Product terms[2];
  if (!match_terms(root, terms))
    return NO_VALUE;
  for (int t = 0; t < 2; t++) {
    View dx = sole_factor(&terms[t]), left, right;
    Product shift = terms[!t];
    if ((view_kind(dx) != OP_SOFTMAX_BACKWARD && view_kind(dx) != OP_LOG_SOFTMAX_BACKWARD) ||
        shift.count != 3)
      continue;
    Row row = softmax_row(dx);
    View output = peel(view_input(dx, 0));
    if (view_kind(output) != (view_kind(dx) == OP_SOFTMAX_BACKWARD ? OP_SOFTMAX : OP_LOG_SOFTMAX) ||
        softmax_row(output).letter != row.letter)
      continue;
    View anchors = take_kind(&shift, OP_CAST);
    if (!match_compare(input_of(anchors, OP_CAST, 0), "eq", &left, &right) ||
        take_sums(&shift, anchors, row) != -1 || !move_into_sum(&shift, row))
      continue;
    shift.coefficient = fabs(shift.coefficient);
    if (same_view(sole_factor(&shift), dx))
      return conform(b, dx, root);
  }
  return NO_VALUE;
}

// log(s) belongs to x - max, and log(s) + max to x.
static bool match_normalizer(View view, ShiftedExp *e, bool *of_shifted) {
  *of_shifted = match_sum(input_of(view, OP_LOG, 0), e);
  for (int i = 0; i < 2 && !*of_shifted; i++)
    if (match_sum(input_of(input_of(view, OP_ADD, i), OP_LOG, 0), e) &&
        same_numbers(input_of(view, OP_ADD, !i), e->max))
      return true;
  return *of_shifted;
}

bool match_log_sum_exp(View view, View *input, Logits *logits) {
  ShiftedExp e;
  bool of_shifted;
  if (!match_normalizer(view, &e, &of_shifted) || !stays_in_formulas(view.program, e.exp.value, 0))
    return false;
  *input = of_shifted ? e.shifted : e.input;
  *logits = (Logits){e.input, e.row, e.is_guarded};
  return true;
}

// match_log_sum_exp calls the row A. This renames it to the letter that it has in `other`.
static View with_row_of(View view, Row *row, View other) {
  int dim = term_find(view.dims, row->letter);
  for (const char *letter = other.dims; *letter && dim >= 0; letter++)
    if (*letter != UNIT && !term_has(view.dims, *letter)) {
      view.dims[dim] = row->letter = *letter;
      break;
    }
  return view;
}

bool match_log_softmax(View view, Logits *logits) {
  view = peel(view);
  if (view_kind(view) == OP_LOG_SOFTMAX) {
    *logits = softmax_logits(view);
    return true;
  }
  View x = input_of(view, OP_SUB, 0), input;
  if (!match_log_sum_exp(input_of(view, OP_SUB, 1), &input, logits))
    return false;
  Row named = logits->row;
  logits->values = with_row_of(logits->values, &logits->row, x);
  return same_numbers(with_row_of(input, &named, x), x);
}

// x - logsumexp(x). One that keeps infinities is left to the loss's rules, or to log_sum_exp_rule.
Value log_softmax_rule(Builder *b, View root) {
  Logits x;
  if (!match_log_softmax(root, &x) || x.keeps_infinity)
    return NO_VALUE;
  return conform(b, shared_row_op(b, OP_LOG_SOFTMAX, x.values, x.row, false), root);
}

// g - y * sum(g)
Value log_softmax_backward_rule(Builder *b, View root) {
  Product terms[2];
  if (!match_terms(root, terms))
    return NO_VALUE;
  for (int t = 0; t < 2; t++) {
    Product spread = terms[!t];
    View y = take_kind(&spread, OP_SOFTMAX);
    spread.coefficient *= -1;
    if (y.value.ptr && letters_within(root.dims, y.dims) &&
        move_into_sum(&spread, softmax_row(y)) && same_product(&spread, &terms[t])) {
      Logits x = softmax_logits(y);
      View output = shared_row_op(b, OP_LOG_SOFTMAX, x.values, x.row, x.keeps_infinity);
      return build_backward(b, OP_LOG_SOFTMAX_BACKWARD, output, &terms[t], root);
    }
  }
  return NO_VALUE;
}

// A logsumexp that no loss has absorbed becomes softmax_stats: one pass, and one collective.
Value log_sum_exp_rule(Builder *b, View root) {
  View x;
  Logits logits;
  if (!match_log_sum_exp(root, &x, &logits) || !same_view(x, logits.values))
    return NO_VALUE;
  int dim = term_find(x.dims, logits.row.letter);
  Shape rows =
      shape_retyped(shape_reduced(shape_of(b->program, x.value), 1U << dim, false), SHARDC_F32);
  Value stats = build(b, OP_SOFTMAX_STATS, VALUES(x.value), shape_appended(rows, 2),
                      ATTRS(number_attr(b, "dim", dim)));
  Value max = build_slice(b, stats, rows.rank, 0, 1), sum = build_slice(b, stats, rows.rank, 1, 1);
  Value lse = build_binary(b, OP_ADD, max, build_unary(b, OP_LOG, sum));
  if (!logits.keeps_infinity) // An infinite maximum less itself is NaN.
    lse = build_binary(b, OP_ADD, lse, build_binary(b, OP_SUB, max, max));
  term_drop(x.dims, 1U << dim);
  return conform(b, view_as(b->program, build_reshape(b, lse, rows), x.dims), root);
}

// 1 / (1 + exp(-x))
Value sigmoid_rule(Builder *b, View root) {
  View sum = view_input(root, 1);
  View x = input_of(input_of(input_of(sum, OP_ADD, 0), OP_EXP, 0), OP_NEG, 0);
  if (!is_as_precise(x, root) || !view_equals(view_input(root, 0), 1) ||
      !view_equals(input_of(sum, OP_ADD, 1), 1))
    return NO_VALUE;
  x.value = build_unary(b, OP_SIGMOID, x.value);
  return conform(b, x, root);
}
