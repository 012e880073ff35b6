// Layer norm and RMS norm along the last dimension. Where a derivative needs the statistics, the
// norm is not fused. Its reductions are only merged or dropped, since each could cost a collective.
#include "lib/ops/statistics.h"
#include "passes/recognize/rules.h"

#include <math.h>

enum { ROW = 'A', MAX_TERM_DEPTH = 3 };

// Squares in f16 are infinite from 256 on, which our ops, computing in f32, would not reproduce.
static bool may_overflow(View squares) {
  return dtype_of(squares.value) == SHARDC_F16;
}

static View squared(View view) {
  View x = input_of(view, OP_MUL, 0);
  return same_view(x, input_of(view, OP_MUL, 1)) && !may_overflow(x) ? x : no_view();
}

// The x of x - mean(x). Rounding just one of the two could outweigh all of their difference.
static View uncentred(View view, Row row) {
  View x = input_of(view, OP_SUB, 0), mean = input_of(view, OP_SUB, 1);
  if (!term_has(peel(x).dims, row.letter) || !same_numbers(mean_input(mean, row), x))
    return no_view();
  return dtype_of(peel_exact(x).value) == SHARDC_F32 && product_of(mean).rounds ? no_view() : x;
}

// Reads mean(x * x), mean(c * c) for a centred c, and max(mean(x * x) - mean(x) * mean(x), 0).
static View variance_of(View view, Row row, bool *rms) {
  if (view_equals(input_of(view, OP_MAX, 1), 0))
    view = input_of(view, OP_MAX, 0);
  View x = squared(mean_input(input_of(view, OP_SUB, 0), row));
  *rms = false;
  if (same_numbers(mean_input(squared(input_of(view, OP_SUB, 1)), row), x))
    return x;
  x = squared(mean_input(view, row));
  *rms = !uncentred(x, row).value.ptr;
  return *rms ? x : uncentred(x, row);
}

static bool take_normalized(Product *product, View x, Row row, bool rms) {
  if (rms) {
    Product factors = product_of(x);
    return product_divide(product, &factors);
  }
  for (int i = 0; i < product->count; i++)
    if (product->powers[i] == 1 && same_numbers(uncentred(product->factors[i], row), x))
      return take_factor(product, i).value.ptr;
  return false;
}

// c * (x - mean(x)) / sqrt(variance + epsilon), or the same without the mean
Value norm_rule(Builder *b, View root) {
  Product product = product_of(root);
  Row row = last_row(root);
  for (int i = 0; i < product.count && row.letter != UNIT; i++) {
    View scale = product.factors[i];
    View sum = input_of(scale, product.powers[i] > 0 ? OP_RSQRT : OP_SQRT, 0);
    double epsilon;
    bool rms;
    if (!view_is_number(input_of(sum, OP_ADD, 1), &epsilon) || !only_user(scale.value).ptr)
      continue;
    View variance = input_of(sum, OP_ADD, 0), x = variance_of(variance, row, &rms);
    if (may_overflow(peel_exact(variance)))
      continue;
    Product rest = product;
    take_factor(&rest, i);
    if (!term_has(x.dims, row.letter) || !take_normalized(&rest, x, row, rms))
      continue;
    Term letters = "";
    for (int d = 0; d <= term_find(root.dims, row.letter); d++)
      letters[d] = root.dims[d];
    // Rounding x before it is centred could lose all of its spread.
    DType type =
        dtype_of(peel(x).value) == dtype_of(root.value) ? dtype_of(root.value) : SHARDC_F32;
    Value input = build_cast(b, arrange(b, x, letters), type);
    MlirContext context = b->program->context;
    Value y =
        build(b, OP_LAYER_NORM, VALUES(input), shape_of(b->program, input),
              ATTRS({"epsilon", float_attr(context, epsilon)}, {"rms", flag_attr(context, rms)}));
    Product normalized = product_of(view_as(b->program, y, letters));
    product_multiply(&rest, &normalized);
    return conform_product(b, &rest, root);
  }
  return NO_VALUE;
}

// A 16-bit model widens x, normalises it and narrows the result. The op does both casts itself, so
// this returns the x of cast(layer_norm(cast(x))) as well as that of layer_norm(x).
static Value norm_input(View normalized, Op *norm) {
  bool narrows = view_kind(normalized) == OP_CAST;
  View inner = narrows ? view_input(normalized, 0) : normalized;
  *norm = view_op(inner);
  if (view_kind(inner) != OP_LAYER_NORM || !only_user(inner.value).ptr)
    return NO_VALUE;
  if (!narrows)
    return operand(*norm, 0);
  Op widening = plain_producer(operand(*norm, 0), OP_CAST);
  bool restores = widening.ptr && operand_count(*norm) == 1 &&
                  dtype_of(inner.value) == SHARDC_F32 &&
                  dtype_of(operand(widening, 0)) == dtype_of(normalized.value) &&
                  dtype_is_float(dtype_of(normalized.value));
  return restores ? operand(widening, 0) : NO_VALUE;
}

// Makes the root's other operand the norm's operand number `position`.
static Value absorb(Builder *b, View root, int position) {
  Shape shape = shape_of(b->program, root.value);
  for (int side = 0; side < 2; side++) {
    View normalized = view_input(root, side), vector = view_input(root, !side);
    Op norm;
    Value x = norm_input(normalized, &norm);
    if (!x.ptr || operand_count(norm) != position || !only_user(normalized.value).ptr ||
        rank_of(normalized.value) != shape.rank)
      continue;
    Term last = {root.dims[shape.rank - 1]};
    if (!term_has(normalized.dims, *last) || !term_has(vector.dims, *last) ||
        !letters_within(vector.dims, last) || !letters_within(root.dims, normalized.dims))
      continue;
    Value operands[3] = {x, optional_operand(norm, 1)};
    operands[position] = arrange(b, vector, last);
    return build(b, OP_LAYER_NORM, operands, 3, shape,
                 ATTRS(same_attr(norm, "epsilon"), same_attr(norm, "rms")));
  }
  return NO_VALUE;
}

Value gain_rule(Builder *b, View root) {
  return absorb(b, root, 1);
}

Value bias_rule(Builder *b, View root) {
  return absorb(b, root, 2);
}

// The operand of a sum along its last dimension alone, which gets the letter ROW.
static View summed_row(View root, Row *row) {
  *row = last_row(view_of(root.program, operand(view_op(root), 0)));
  row->letter = ROW;
  View summand = reduced_input(root, "sum", *row);
  return summand.value.ptr && last_row(summand).letter == ROW ? summand : no_view();
}

typedef struct {
  Row row;
  Product kept[1 << MAX_TERM_DEPTH];
  int count;
  View mean; // the mean(x) of a term that was dropped
} RowTerms;

static void collect_terms(RowTerms *terms, Product term, int depth) {
  for (int i = 0; i < term.count; i++) {
    Product rest = term, parts[2];
    View factor = take_factor(&rest, i);
    if (term.powers[i] != 1 || !term_has(factor.dims, ROW) || product_varies(&rest, ROW))
      continue;
    if (uncentred(factor, terms->row).value.ptr && !term.rounds &&
        !product_of(view_input(factor, 1)).rounds) {
      terms->mean = view_input(factor, 1);
      return;
    }
    if (depth < MAX_TERM_DEPTH && match_terms(factor, parts)) {
      for (int p = 0; p < 2; p++) {
        product_multiply(&parts[p], &rest);
        collect_terms(terms, parts[p], depth + 1);
      }
      return;
    }
  }
  terms->kept[terms->count++] = term;
}

// The variance's derivative sums c * (x - mean(x)) along the row. That is 0, so the term is
// dropped, and the sum need not wait for c. If a step rounds to 16 bits it is not quite 0, and
// stays.
Value centred_sum_rule(Builder *b, View root) {
  RowTerms terms;
  View summand = summed_row(root, &terms.row);
  if (!summand.value.ptr)
    return NO_VALUE;
  terms.count = 0;
  terms.mean = no_view();
  collect_terms(&terms, product_of(summand), 0);
  for (int i = 0; i < terms.count; i++)
    if (isnan(terms.kept[i].coefficient))
      return NO_VALUE;
  if (!terms.mean.value.ptr)
    return NO_VALUE;
  Value mean = conform(b, terms.mean, root);
  Value zero = build_binary(b, OP_SUB, mean, mean); // or NaN, where the sum is
  if (terms.count == 0)
    return zero;
  Value kept = conform_product(b, &terms.kept[0], summand);
  for (int i = 1; i < terms.count; i++)
    kept = build_binary(b, OP_ADD, kept, conform_product(b, &terms.kept[i], summand));
  Value sum = build_reduce(b, "sum", kept, 1U << term_find(summand.dims, ROW), true);
  return build_binary(b, OP_ADD, build_reshape(b, sum, shape_of(b->program, root.value)), zero);
}

// sum((x - mean(x))^2) and that mean come from one pass.
Value moments_rule(Builder *b, View root) {
  Row row;
  View centred = squared(summed_row(root, &row));
  if (!centred.value.ptr)
    return NO_VALUE;
  View x = uncentred(centred, row), mean = peel(input_of(centred, OP_SUB, 1));
  // The mean may have been taken before x was cast or arranged.
  View source = peel_exact(x);
  if (!source.value.ptr || source.dims[rank_of(source.value) - 1] != ROW)
    return NO_VALUE;
  Builder early = builder_at(b, source.value);
  Shape shape = shape_of(b->program, source.value);
  int last = shape.rank - 1;
  Shape column = shape_reduced(shape, 1U << last, true);
  Value stats = build(&early, OP_MOMENTS, VALUES(source.value),
                      stats_shape(shape, last, SHARDC_F32, MOMENTS), NO_ATTRS);
  View fields[MOMENTS];
  for (int i = MOMENT_MEAN; i < MOMENTS; i++)
    fields[i] = view_as(b->program, stats_field(&early, stats, i, column), source.dims);
  replace_uses(mean.value, conform(&early, fields[MOMENT_MEAN], mean));
  return conform(b, fields[MOMENT_SQUARES], root);
}
