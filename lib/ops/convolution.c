#include "lib/ops/convolution.h"

#include "lib/ir/symbols.h"
#include "lib/ops/match.h"

static ConvolutionRole computed_role(Op op) {
  OpKind kind = op_kind(op);
  bool is_fused = kind == OP_FUSED_CONVOLUTION;
  if (kind == OP_CONVOLUTION_INPUT_GRADIENT || (is_fused && attr_is(op, "computes", "input")))
    return CONV_INPUT;
  if (kind == OP_CONVOLUTION_KERNEL_GRADIENT || (is_fused && attr_is(op, "computes", "kernel")))
    return CONV_KERNEL;
  return CONV_OUTPUT;
}

Convolution convolution_of(Program *program, Op op) {
  Equation equation = equation_of(op);
  Convolution c = {computed_role(op), .strides = attr_ints(op, "strides"),
                   .low = attr_ints(op, "low"), .dilations = attr_ints(op, "kernel_dilation"),
                   .groups = attr_int(op, "groups", 1)};
  for (ConvolutionRole role = CONV_INPUT, next = 0; role < CONV_TENSORS; role++) {
    ConvolutionTensor *t = &c.tensors[role];
    t->value = role == c.computed ? result(op, 0) : operand(op, (int)next++);
    t->shape = shape_of(program, t->value);
    memcpy(t->term, role == CONV_OUTPUT ? equation.output : equation.inputs[role], sizeof(Term));
  }
  return c;
}

const char *convolution_equation(Program *program, const Convolution *c) {
  g_autofree char *text =
      g_strdup_printf("%s,%s->%s", c->tensors[CONV_INPUT].term, c->tensors[CONV_KERNEL].term,
                      c->tensors[CONV_OUTPUT].term);
  return program_intern_text(program, text);
}

PaddingRange high_padding_range(const Program *program, const Convolution *c, int i) {
  Size length = spatial_size(c, CONV_INPUT, i), places = spatial_size(c, CONV_OUTPUT, i);
  PaddingRange range = {INT64_MAX, INT64_MIN};
  for (int64_t corner = 0, at[MAX_SYMBOLS];
       symbol_corner(program, size_symbols(length | places), corner, at); corner++) {
    int64_t high = (size_evaluate(places, at) - 1) * c->strides.at[i] + kernel_span(c, i) -
                   c->low.at[i] - size_evaluate(length, at);
    range = (PaddingRange){MIN(range.least, high), MAX(range.most, high)};
  }
  return range;
}

Value build_convolution(Builder *b, const Convolution *c) {
  static const OpKind kinds[] = {OP_CONVOLUTION_INPUT_GRADIENT, OP_CONVOLUTION_KERNEL_GRADIENT,
                                 OP_CONVOLUTION};
  int count = spatial_rank(c);
  int64_t high[MAX_SPATIAL_DIMS], ones[MAX_SPATIAL_DIMS];
  for (int i = 0; i < count; i++) {
    PaddingRange needed = high_padding_range(b->program, c, i);
    high[i] = needed.least <= -c->strides.at[i] ? needed.most : MAX(needed.most, 0);
    ones[i] = 1;
  }
  Attr attrs[] = {text_attr(b, "equation", convolution_equation(b->program, c)),
                  array_attr(b, "strides", c->strides.at, count),
                  array_attr(b, "low", c->low.at, count),
                  array_attr(b, "kernel_dilation", c->dilations.at, count),
                  c->groups > 1 ? number_attr(b, "groups", c->groups) : (Attr){"groups"},
                  array_attr(b, "high", high, count),
                  array_attr(b, "input_dilation", ones, count)};
  return build(b, kinds[c->computed],
               VALUES(c->tensors[convolution_operand_role(c->computed, 0)].value,
                      c->tensors[convolution_operand_role(c->computed, 1)].value),
               c->tensors[c->computed].shape, attrs,
               (int)G_N_ELEMENTS(attrs) - (c->computed == CONV_OUTPUT ? 0 : 2));
}

bool is_pointwise_along(const Convolution *c, int i) {
  return spatial_size(c, CONV_KERNEL, i) == 1 && c->strides.at[i] == 1 && c->low.at[i] == 0 &&
         spatial_size(c, CONV_INPUT, i) == spatial_size(c, CONV_OUTPUT, i);
}

bool tiles_along(const Convolution *c, int i) {
  if (varies_along(c, i))
    return is_pointwise_along(c, i);
  int64_t width = spatial_size(c, CONV_KERNEL, i);
  return kernel_span(c, i) == width &&
         (c->strides.at[i] == width || spatial_size(c, CONV_OUTPUT, i) == 1);
}

bool windows_tile(const Convolution *c) {
  for (int i = 0; i < spatial_rank(c); i++)
    if (!tiles_along(c, i))
      return false;
  return true;
}

void rename_letter(ConvolutionTensor *x, int from, int to) {
  x->term[term_find(x->term, (char)from)] = (char)to;
}

void swap_letters(ConvolutionTensor *x, char first, char second) {
  int dim = term_find(x->term, first);
  rename_letter(x, second, first);
  x->term[dim] = second;
}

unsigned kernel_spatial_dims(const Convolution *c) {
  unsigned dims = 0;
  for (int i = 0; i < spatial_rank(c); i++)
    dims |= (unsigned)(spatial_size(c, CONV_KERNEL, i) > 1) << spatial_dim(c, CONV_KERNEL, i);
  return dims;
}

Value unreversed_kernel(Program *program, const Convolution *c) {
  Value x = c->tensors[CONV_KERNEL].value;
  Op reverse = plain_producer(x, OP_REVERSE);
  unsigned dims = kernel_spatial_dims(c);
  Shape shape = shape_of(program, x);
  unsigned differing = reverse.ptr ? attr_dim_mask(reverse, shape.rank) ^ dims : 0;
  for (int dim = 0; dim < shape.rank; dim++)
    if (differing >> dim & 1 && shape.dims[dim] != 1)
      return NO_VALUE;
  return reverse.ptr ? operand(reverse, 0) : NO_VALUE;
}

void transpose_kernel(Builder *b, Convolution *c) {
  ConvolutionTensor *kernel = &c->tensors[CONV_KERNEL];
  unsigned dims = kernel_spatial_dims(c);
  int inputs = term_find(kernel->term, 'i'), outputs = term_find(kernel->term, 'o');
  Shape apart = {kernel->shape.type};
  Term from = "", to = "";
  for (int dim = 0; dim < kernel->shape.rank; dim++) {
    if (dim == outputs) {
      term_append(from, 'g');
      apart = shape_appended(apart, c->groups);
    }
    if (dim == inputs)
      term_append(to, 'g');
    term_append(from, kernel->term[dim]);
    term_append(to, kernel->term[dim]);
    apart =
        shape_appended(apart, size_divide(kernel->shape.dims[dim], dim == outputs ? c->groups : 1));
  }
  kernel->shape.dims[inputs] = size_multiply(kernel->shape.dims[inputs], c->groups);
  kernel->shape.dims[outputs] = size_divide(kernel->shape.dims[outputs], c->groups);
  swap_letters(kernel, 'i', 'o');
  if (!b)
    return;
  Value x = kernel->value, plain = unreversed_kernel(b->program, c);
  if (plain.ptr)
    x = plain;
  else if (dims)
    x = build(b, OP_REVERSE, VALUES(x), shape_of(b->program, x), ATTRS(dims_attr(b, dims)));
  if (c->groups > 1)
    x = build_reshape(b, build_aligned(b, build_reshape(b, x, apart), from, to), kernel->shape);
  kernel->value = x;
}
