// Cross-entropy and its derivative. The target is picked by a gather or by a one-hot factor, from
// the log-softmax or from the logits beside their log-sum-exp.
#include "lib/ops/lookup.h"
#include "lib/ops/lse.h"
#include "passes/recognize/rules.h"

#include <math.h>
#include <string.h>

enum { CLASS = 'A' }; // the letter that match_log_sum_exp gives a row

typedef struct {
  View indices;
  bool are_checked; // one that is out of range is an error, as in PyTorch; otherwise it is clamped
} Targets;

typedef struct {
  Op forward;
  Value targets; // not clamped
  Term rows;     // the letters of one value per row
  Term letters;  // of the logits
} Loss;

typedef enum { FOR_VALUE, FOR_GRADIENT } Need;

static bool comes_after(Op op, Op earlier) {
  return same_block(op, earlier) && mlirOperationIsBeforeInBlock(earlier, op);
}

// The indices before they were clamped to the classes, perhaps more than once.
static View unclamped(View indices, Row classes) {
  View raised = input_of(indices, OP_MIN, 0);
  bool is_clamped = view_equals(input_of(indices, OP_MIN, 1), (double)classes.size - 1) &&
                    view_equals(input_of(raised, OP_MAX, 1), 0);
  return is_clamped ? unclamped(input_of(raised, OP_MAX, 0), classes) : indices;
}

// Whether `op` is the one that build_loss would build, whatever it does with infinities.
static bool is_loss_of(Builder *b, Op op, const Logits *logits, Targets targets, const Loss *loss) {
  if (op_kind(op) != OP_CROSS_ENTROPY ||
      mlirOperationGetNumAttributes(op) != 2 + attr_flag(op, "keeps_infinity") ||
      operand_count(op) != 2 || !attr_is(op, "reduction", "none") ||
      !attr_is(op, "out_of_range", targets.are_checked ? "error" : "zero") ||
      rank_of(operand(op, 0)) != (int)strlen(loss->letters) || !comes_after(b->before, op) ||
      !same_view(view_as(b->program, operand(op, 0), loss->letters), logits->values))
    return false;
  View taken = view_as(b->program, operand(op, 1), loss->rows);
  if (targets.are_checked)
    return same_view(taken, targets.indices);
  View given = unclamped(taken, logits->row);
  return !same_view(given, taken) && same_view(given, unclamped(targets.indices, logits->row));
}

// The derivative shares the forward op, which may take the logits transposed.
static Op find_loss(Builder *b, const Logits *logits, Targets targets, Need need,
                    const Loss *loss) {
  FOR_EACH_USE(use, logits->values.value) {
    Op user = use_owner(use);
    for (int i = 0; i < 2 && (op_kind(user) == OP_TRANSPOSE || op_kind(user) == OP_RESHAPE); i++)
      user = is_used(result(user, 0)) ? use_owner(mlirValueGetFirstUse(result(user, 0))) : NO_OP;
    if (!is_loss_of(b, user, logits, targets, loss))
      continue;
    // A gradient that is NaN throughout a row with +inf may become 0 beside the infinity.
    bool keeps_infinity = attr_flag(user, "keeps_infinity");
    if (keeps_infinity == logits->keeps_infinity || (need == FOR_GRADIENT && keeps_infinity))
      return user;
  }
  return NO_OP;
}

static bool build_loss(Builder *b, const Logits *logits, Targets targets, Need need, Loss *loss) {
  Row classes = logits->row;
  if (classes.letter == UNIT || size_symbols(classes.size) || classes.size == 0 ||
      !is_index_type(dtype_of(targets.indices.value)) ||
      !letters_within(targets.indices.dims, logits->values.dims))
    return false;
  *loss = (Loss){0};
  for (const char *letter = logits->values.dims; *letter; letter++)
    if (*letter != classes.letter)
      term_append(loss->rows, *letter);
  memcpy(loss->letters, loss->rows, sizeof(Term));
  term_append(loss->letters, classes.letter);
  loss->forward = find_loss(b, logits, targets, need, loss);
  Value x =
      loss->forward.ptr ? operand(loss->forward, 0) : arrange(b, logits->values, loss->letters);
  Shape rows = shape_retyped(shape_of(b->program, x), SHARDC_F32);
  rows.rank--;
  loss->targets = build_broadcast(b, arrange(b, targets.indices, loss->rows), rows);
  if (loss->forward.ptr)
    return true;
  Value taken = loss->targets;
  if (!targets.are_checked)
    taken = build_with_scalar(b, OP_MIN, build_with_scalar(b, OP_MAX, taken, 0),
                              (double)classes.size - 1);
  loss->forward =
      build_op(b, OP_CROSS_ENTROPY, VALUES(x, taken), SHAPES(rows, lse_record_shape(rows)),
               ATTRS(text_attr(b, "reduction", "none"),
                     text_attr(b, "out_of_range", targets.are_checked ? "error" : "zero"),
                     {"keeps_infinity", flag_attr(b->program->context, logits->keeps_infinity)}));
  return true;
}

static View per_row(Builder *b, const Loss *loss, Value value) {
  return view_as(b->program, value, loss->rows);
}

static Value zero_without_target(Builder *b, const Loss *loss, Row classes, Value value) {
  return build_where(b, indices_in_range(b, loss->targets, classes.size), value,
                     build_scalar(b, SHARDC_F32, 0));
}

// The input of a gather that takes one element from each of its rows, and clamps or checks.
static View picked_from(View view, Targets *targets) {
  view = peel(view);
  if (view_kind(view) != OP_GATHER || operand_count(view_op(view)) != 2 ||
      !(attr_is(view_op(view), "out_of_range", "clamp") || checks_indices(view_op(view))))
    return no_view();
  Op op = view_op(view);
  Equation e = equation_of(op);
  View input =
      view_through(view.program, operand(op, 0), e.inputs[0], e.output, view.dims, CLASS, 1);
  *targets =
      (Targets){view_through(view.program, operand(op, 1), e.inputs[1], e.output, view.dims, 0, 0),
                checks_indices(op)};
  return letters_within(view.dims, input.dims) ? input : no_view();
}

// A log-softmax whose rows were merged, as nll_loss needs them, is that of the merged logits.
static View with_merged_rows(Builder *b, View logs) {
  View merged = peel(logs);
  Op inner = view_kind(merged) == OP_RESHAPE ? defining_op(operand(view_op(merged), 0)) : NO_OP;
  if (op_kind(inner) != OP_LOG_SOFTMAX || is_annotated(inner))
    return logs;
  Shape from = shape_of(b->program, result(inner, 0)), to = shape_of(b->program, merged.value);
  if (attr_dim(inner, from.rank) != from.rank - 1 ||
      from.dims[from.rank - 1] != to.dims[to.rank - 1])
    return logs;
  Op moved = rebuild_op(b, inner, VALUES(build_reshape(b, operand(inner, 0), to)), &to);
  set_attr(moved, "dim", int_attr(b->program->context, to.rank - 1));
  merged.value = result(moved, 0);
  return merged;
}

// log_softmax(x)[t]
Value picked_log_probability_rule(Builder *b, View root) {
  Targets targets;
  Logits x;
  Loss loss;
  View logs = with_merged_rows(b, picked_from(root, &targets));
  if (!match_log_softmax(logs, &x) || x.row.letter != CLASS ||
      !build_loss(b, &x, targets, FOR_VALUE, &loss))
    return NO_VALUE;
  return conform(b, per_row(b, &loss, build_unary(b, OP_NEG, result(loss.forward, 0))), root);
}

static bool is_only_used_after(Value value, Op earlier) {
  FOR_EACH_USE(use, value) {
    if (!comes_after(use_owner(use), earlier))
      return false;
  }
  return true;
}

// logsumexp(x) - x[t], where take_along_axis may have put NaN in place of a missing target.
Value normalizer_loss_rule(Builder *b, View root) {
  for (int side = 0; side < 2; side++) {
    View normalizer = peel(view_input(root, side)), picked = view_input(root, !side);
    Targets targets;
    View x, valid = input_of(picked, OP_WHERE, 0);
    Logits logits;
    double fill = 0;
    Loss loss;
    if (valid.value.ptr && !(view_is_number(input_of(picked, OP_WHERE, 2), &fill) && isnan(fill)))
      continue;
    View source = picked_from(valid.value.ptr ? input_of(picked, OP_WHERE, 1) : picked, &targets);
    if (!source.value.ptr || !match_log_sum_exp(normalizer, &x, &logits) ||
        !same_numbers(source, x) || !build_loss(b, &logits, targets, FOR_VALUE, &loss))
      continue;
    if (same_view(x, logits.values) && is_only_used_after(normalizer.value, loss.forward))
      replace_uses(
          normalizer.value,
          conform(b, per_row(b, &loss, build_plain_lse(b, result(loss.forward, 1))), normalizer));
    Value gap = result(loss.forward, 0);
    gap = conform(b, per_row(b, &loss, side ? build_unary(b, OP_NEG, gap) : gap), root);
    return valid.value.ptr ? build_where(b, arrange(b, valid, root.dims), gap,
                                         build_scalar(b, dtype_of(gap), fill))
                           : gap;
  }
  return NO_VALUE;
}

// Takes out a factor that is 1 at each row's target and 0 elsewhere, and returns the targets.
static View take_one_hot(Product *product, char classes) {
  for (int i = 0; i < product->count; i++) {
    View sides[2];
    if (product->powers[i] != 1 ||
        !match_compare(input_of(product->factors[i], OP_CAST, 0), "eq", &sides[0], &sides[1]))
      continue;
    for (int s = 0; s < 2; s++)
      if (position_letter(sides[s]) == classes && !term_has(sides[!s].dims, classes)) {
        take_factor(product, i);
        return sides[!s];
      }
  }
  return no_view();
}

static bool take_log_softmax(Product *product, Logits *logits) {
  for (int i = 0; i < product->count; i++)
    if (product->powers[i] == 1 && match_log_softmax(product->factors[i], logits))
      return take_factor(product, i).value.ptr;
  return false;
}

// sum(c * one_hot(t) * log_softmax(x)), perhaps over the rows too
Value one_hot_loss_rule(Builder *b, View root) {
  Op op = view_op(root);
  if (!attr_is(op, "kind", "sum"))
    return NO_VALUE;
  View summand = view_of(b->program, operand(op, 0));
  Product product = product_of(summand);
  Logits x;
  if (!take_log_softmax(&product, &x) || !letters_within(summand.dims, x.values.dims))
    return NO_VALUE;
  Row classes = x.row;
  View targets = take_one_hot(&product, classes.letter);
  unsigned summed = attr_dim_mask(op, rank_of(summand.value));
  Loss loss;
  if (!targets.value.ptr || classes.letter == UNIT ||
      !(summed >> term_find(summand.dims, classes.letter) & 1) ||
      product_varies(&product, classes.letter) ||
      !build_loss(b, &x, (Targets){targets}, FOR_VALUE, &loss))
    return NO_VALUE;
  Value rows = zero_without_target(b, &loss, classes, result(loss.forward, 0));
  product_multiply(&product, &(Product){-1, 1, {per_row(b, &loss, rows)}, {1}});
  Value total =
      build_reduce(b, "sum", build_product(b, &product, summand.dims, SHARDC_F32), summed, true);
  Shape shape = shape_of(b->program, root.value);
  return build_cast(b, build_reshape(b, total, shape), shape.type);
}

// Replaces a factor that adds one value to each row of zeros by that value, and returns the
// targets.
static Targets take_scatter(Product *product, char classes) {
  View sums = take_kind(product, OP_SCATTER);
  if (!sums.value.ptr)
    return (Targets){sums};
  Op op = view_op(sums);
  Equation e = equation_of(op);
  int dim = term_find(sums.dims, classes);
  if (e.count != 2 || dim < 0 || term_has(e.output, e.inputs[0][dim]) ||
      !attr_is(op, "kind", "sum") || !(attr_is(op, "out_of_range", "drop") || checks_indices(op)) ||
      !view_equals(view_of(sums.program, operand(op, 0)), 0))
    return (Targets){no_view()};
  Product updates = product_of(
      view_through(sums.program, operand(op, 1), e.output, e.inputs[0], sums.dims, 0, 0));
  product_multiply(product, &updates);
  return (Targets){
      view_through(sums.program, operand(op, 2), e.inputs[1], e.inputs[0], sums.dims, 0, 0),
      checks_indices(op)};
}

// Reads -g * one_hot(t), leaves g, and returns t.
static Targets take_targets(Product *product, char classes) {
  Targets targets = {take_one_hot(product, classes)};
  targets = targets.indices.value.ptr ? targets : take_scatter(product, classes);
  product->coefficient *= -1;
  return product_varies(product, classes) || isnan(product->coefficient) ? (Targets){no_view()}
                                                                         : targets;
}

// A target that is out of range adds no term of its own. `keeps_softmax` says whether its row still
// gets the softmax's term.
static Value build_backward(Builder *b, View output, Targets targets, const Product *grad,
                            bool keeps_softmax, View root) {
  Logits logits = softmax_logits(output);
  Loss loss;
  if (!targets.indices.value.ptr || !letters_within(root.dims, output.dims) ||
      !build_loss(b, &logits, targets, FOR_GRADIENT, &loss))
    return NO_VALUE;
  Op forward = loss.forward;
  Value g = build_product(b, grad, loss.rows, SHARDC_F32), taken = operand(forward, 1);
  Attr out_of_range = same_attr(forward, "out_of_range");
  if (keeps_softmax && !targets.are_checked) {
    g = build_broadcast(b, g, shape_of(b->program, result(forward, 0)));
    taken = loss.targets;
    out_of_range = text_attr(b, "out_of_range", "drop");
  } else {
    g = zero_without_target(b, &loss, logits.row, g);
  }
  Value dx =
      build(b, OP_CROSS_ENTROPY_BACKWARD, VALUES(operand(forward, 0), taken, result(forward, 1), g),
            shape_of(b->program, operand(forward, 0)),
            ATTRS(same_attr(forward, "reduction"), out_of_range));
  return conform(b, view_as(b->program, dx, loss.letters), root);
}

// log_softmax_backward(log_softmax(x), -g * one_hot(t))
Value loss_backward_rule(Builder *b, View root) {
  View output = peel(view_input(root, 0));
  char classes = softmax_row(root).letter;
  if (view_kind(output) != OP_LOG_SOFTMAX || softmax_row(output).letter != classes)
    return NO_VALUE;
  Product grad = product_of(view_input(root, 1));
  return build_backward(b, output, take_targets(&grad, classes), &grad, false, root);
}

// g * softmax(x) - g * one_hot(t), with the target from a gather
Value normalizer_backward_rule(Builder *b, View root) {
  Product terms[2];
  if (!match_terms(root, terms))
    return NO_VALUE;
  for (int t = 0; t < 2; t++) {
    Product grad = terms[t], picked = terms[!t];
    View output = take_kind(&grad, OP_SOFTMAX);
    if (!output.value.ptr)
      continue;
    Targets targets = take_scatter(&picked, softmax_row(output).letter);
    picked.coefficient *= -1;
    if (same_product(&grad, &picked) && !product_varies(&grad, softmax_row(output).letter))
      return build_backward(b, output, targets, &grad, true, root);
  }
  return NO_VALUE;
}
