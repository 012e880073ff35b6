// Ops that take sizes as operands or give them. size_inference.h has put all sizes in the types.
#include "passes/import/size_inference.h"

static bool convert_get_size(Importer *im, Source *s) {
  Shape shape = source_shape(im, operand(s->op, 0));
  int dim;
  if (!read_dim(s->op, "dimension", shape.rank, &dim))
    return false;
  s->results[0] = build_size(im->b, SHARDC_I32, shape.dims[dim]);
  return true;
}

static bool convert_named_size(Importer *im, Source *s) {
  SizeExpr value = known_element(im, result(s->op, 0), 0);
  Size size;
  if (!value)
    return op_error(s->op, "names no size of shardc.bounds");
  if (!expr_to_size(&im->sizes->algebra, value, op_location(s->op), &size))
    return false;
  s->results[0] = build_size(im->b, s->shape.type, size);
  return true;
}

Value build_known_constant(Importer *im, Value source) {
  SizeExpr first = known_element(im, source, 0);
  int64_t value;
  if (!first || !expr_is_fixed(&im->sizes->algebra, first, &value))
    return NO_VALUE;
  for (int i = 1; i < facts_of(im->sizes, source).count; i++)
    if (!exprs_are_equal(&im->sizes->algebra, first, known_element(im, source, i)))
      return NO_VALUE;
  return build_integer(im->b, dtype_of(source), value);
}

Value build_known_size(Importer *im, Value source, DType type) {
  SizeExpr value = rank_of(source) ? NULL : known_element(im, source, 0);
  if (!value || !value->variables)
    return NO_VALUE;
  SizeAlgebra *a = &im->sizes->algebra;
  for (unsigned symbols = 1; symbols < 1U << a->program->symbols.count; symbols++) {
    SizeExpr product = expr_of_size(a, size_make(1, symbols));
    int64_t min, max, unit = size_max(a->program, size_make(1, symbols));
    if (product && product->variables == value->variables && unit > 0 &&
        expr_range(a, value, &min, &max) && max > 0 && max <= INT32_MAX && max % unit == 0 &&
        exprs_are_equal(a, value, expr_with(a, EXPR_MUL, product, max / unit)))
      return build_size(im->b, type, size_make(max / unit, symbols));
  }
  return NO_VALUE;
}

// A library checks only the bounds of its sizes, so those must imply what is asserted.
static bool convert_assertion(Importer *im, Source *s) {
  SizeExpr condition = s->count ? known_element(im, operand(s->op, 0), 0) : NULL;
  const char *message = attr_string(s->op, "error_message");
  return (condition && expr_is_at_least(&im->sizes->algebra, condition, 1)) ||
         op_error(s->op, "asserts more than the bounds of single sizes: %s",
                  message ? message : "");
}

static bool convert_set_size(Importer *im, Source *s) {
  Shape shape = source_shape(im, s->inputs[0]);
  int dim;
  double size;
  if (!read_dim(s->op, "dimension", MIN(shape.rank, s->shape.rank), &dim))
    return false;
  s->results[0] = build_slice(im->b, s->inputs[0], dim, 0, s->shape.dims[dim]);
  return known_element(im, operand(s->op, 1), 0) ||
         (is_uniform_constant(s->inputs[1], &size) && size == (double)shape.dims[dim]) ||
         op_error(s->op, "makes a size depend on data, which is not supported");
}

bool may_be_larger(Importer *im, Size x, Size y) {
  if (!size_symbols(x | y))
    return x > y;
  SizeAlgebra *a = &im->sizes->algebra;
  return !expr_is_at_least(a, expr_binary(a, EXPR_SUB, expr_of_size(a, y), expr_of_size(a, x)), 0);
}

bool find_slice_start(Importer *im, SizeExpr first, Size count, Size size, int64_t *start) {
  if (!first)
    return false;
  SizeAlgebra *a = &im->sizes->algebra;
  SizeExpr rest = expr_binary(a, EXPR_SUB, expr_of_size(a, size), first);
  return expr_is_at_least(a, first, 0) &&
         expr_is_at_least(a, expr_binary(a, EXPR_SUB, rest, expr_of_size(a, count)), 0) &&
         (expr_is_fixed(a, first, start) ||
          (expr_is_fixed(a, expr_with(a, EXPR_MUL, rest, -1), start) && *start < 0));
}

// The inputs from `first` on have an integer for each dimension of the first input.
static bool check_lists(Importer *im, Source *s, int first) {
  for (int i = first; i < s->count; i++)
    if (!check_shape(im, s->op, "indices", source_shape(im, s->inputs[i]),
                     (Shape){dtype_of(s->inputs[i]), 1, {rank_of(s->inputs[0])}}))
      return false;
  return rank_of(s->inputs[0]) == s->shape.rank || op_error(s->op, "changes the rank");
}

static Value list_entry(Builder *b, Value list, int dim) {
  return build_slice(b, build_cast(b, list, SHARDC_I64), 0, dim, 1);
}

static bool is_known(Importer *im, Source *s, int index, int dim, int64_t *value) {
  SizeExpr element = known_element(im, operand(s->op, index), dim);
  return element && expr_is_fixed(&im->sizes->algebra, element, value);
}

static Value take_along(Builder *b, Value x, int dim, Value index) {
  Equation equation = lookup_along(rank_of(x), dim);
  bool may_be_empty = size_min(b->program, shape_of(b->program, x).dims[dim]) == 0;
  return build_gather(b, equation_text(b->program, &equation), x, &index, 1,
                      may_be_empty ? "zero" : "clamp");
}

// The result's type makes the limits redundant.
static bool convert_real_dynamic_slice(Importer *im, Source *s) {
  if (!check_lists(im, s, 1))
    return false;
  Builder *b = im->b;
  Value x = s->inputs[0];
  for (int dim = 0; dim < s->shape.rank; dim++) {
    Size size = source_shape(im, x).dims[dim], count = s->shape.dims[dim];
    int64_t start, step;
    if (count == size)
      continue;
    if (is_known(im, s, 3, dim, &step) && step > 0 &&
        find_slice_start(im, known_element(im, operand(s->op, 1), dim), count, size, &start)) {
      x = build_strided_slice(b, x, dim, start, step, count);
      continue;
    }
    Value steps = build_iota(b, (Shape){SHARDC_I64, 1, {count}}, 0);
    steps = build_binary(b, OP_MUL, steps, list_entry(b, s->inputs[3], dim));
    x = take_along(b, x, dim, build_binary(b, OP_ADD, steps, list_entry(b, s->inputs[1], dim)));
  }
  s->results[0] = x;
  return true;
}

// Each place looks up the element that belongs there, if any does.
Value pad_by_lookup(Builder *b, Value x, Value fill, int dim, Size count, Value low, Value step) {
  Shape shape = shape_of(b->program, x);
  Value size = build_size(b, SHARDC_I64, shape.dims[dim]);
  Value places = build_binary(b, OP_SUB, build_iota(b, (Shape){SHARDC_I64, 1, {count}}, 0), low);
  Value index = with_integer(b, OP_MAX, build_binary(b, OP_DIV, places, step), 0);
  Value is_element =
      build_binary(b, OP_AND, build_compare(b, "eq", build_binary(b, OP_MUL, index, step), places),
                   build_compare(b, "lt", index, size));
  shape.dims[dim] = count;
  is_element = build_reshape(b, is_element, shape_reduced(shape, ~(1U << dim), true));
  return build_where(b, is_element, take_along(b, x, dim, index), fill);
}

static bool convert_dynamic_pad(Importer *im, Source *s) {
  if (!check_lists(im, s, 2) ||
      !check_shape(im, s->op, "a padding value", source_shape(im, s->inputs[1]),
                   (Shape){s->shape.type}))
    return false;
  Value x = s->inputs[0];
  Ints low = {s->shape.rank}, high = low, interior = low;
  for (int d = 0; d < s->shape.rank; d++)
    if (!is_known(im, s, 2, d, &low.at[d]) || !is_known(im, s, 3, d, &high.at[d]) ||
        !is_known(im, s, 4, d, &interior.at[d]) || interior.at[d] < 0) {
      low.at[d] = high.at[d] = interior.at[d] = 0;
      Value step = with_integer(im->b, OP_ADD, list_entry(im->b, s->inputs[4], d), 1);
      x = pad_by_lookup(im->b, x, s->inputs[1], d, s->shape.dims[d],
                        list_entry(im->b, s->inputs[2], d), step);
    }
  s->results[0] = build_padded(im, s->op, x, s->inputs[1], &low, &high, &interior);
  return s->results[0].ptr;
}

const Converter size_converters[] = {
    {"stablehlo.get_dimension_size", convert_get_size, 1, 1, 0, TAKES_COMPACT | ANY_TYPE},
    {"stablehlo.set_dimension_size", convert_set_size, 2, 1},
    {"stablehlo.real_dynamic_slice", convert_real_dynamic_slice, 4, 1},
    {"stablehlo.dynamic_pad", convert_dynamic_pad, 5, 1},
    {"stablehlo.custom_call @shape_assertion", convert_assertion, ANY, 0},
    {"stablehlo.custom_call @shardc.size", convert_named_size, 0, 1},
    {NULL},
};
