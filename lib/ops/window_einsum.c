// A convolution as an einsum over its windows.
//
// For "biA,oiM->boA" with an input of 2x3x8, a kernel of 5x3x4 and a stride of 2, the windows are
// 2x3x3x4, and the einsum is "biAM,oiM->boA".
#include "lib/ops/convolution.h"

enum { GROUP = 'g' };

// Gives one dimension `low` zeros at its start and `gap - 1` between its elements, and pads or cuts
// its end to `size`.
static void pad_along(Builder *b, ConvolutionTensor *x, int letter, int64_t low, int64_t gap,
                      int64_t size) {
  int dim = term_find(x->term, (char)letter);
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, between[MAX_RANK] = {0};
  before[dim] = low;
  between[dim] = gap - 1;
  after[dim] = size - low - ((x->shape.dims[dim] - 1) * gap + 1);
  x->shape.dims[dim] = size;
  x->value = !low && gap == 1 && after[dim] <= 0
                 ? build_slice(b, x->value, dim, 0, size)
                 : build_pad(b, x->value, build_scalar(b, x->shape.type, 0), before, after, between,
                             x->shape);
}

static int64_t windows_reach(const Convolution *c, int i) {
  return (spatial_size(c, CONV_OUTPUT, i) - 1) * c->strides.at[i] + kernel_span(c, i);
}

void spread_input(Builder *b, Convolution *c, const Ints *gaps) {
  for (int i = 0; i < spatial_rank(c); i++)
    pad_along(b, &c->tensors[CONV_INPUT], PLACE + i, 0, gaps->at[i],
              (spatial_size(c, CONV_INPUT, i) - 1) * gaps->at[i] + 1);
}

void split_letter(ConvolutionTensor *x, int old, int major, Size major_size, int minor,
                  Size minor_size) {
  int dim = term_find(x->term, (char)old);
  for (int d = x->shape.rank++; d > dim; d--) {
    x->shape.dims[d] = x->shape.dims[d - 1];
    x->term[d] = x->term[d - 1];
  }
  x->term[x->shape.rank] = '\0';
  x->term[dim] = (char)major;
  x->term[dim + 1] = (char)minor;
  x->shape.dims[dim] = major_size;
  x->shape.dims[dim + 1] = minor_size;
}

// Element `offset` of window `place` is at first + place * stride + offset * dilation.
typedef struct {
  int64_t places, width, first, stride, dilation;
} WindowIndices;

// Replaces spatial dimension i by two: its windows, and the elements of each.
static void gather_windows(Builder *b, ConvolutionTensor *x, int i, WindowIndices w) {
  char place = (char)(PLACE + i), offset = (char)(OFFSET + i);
  Equation equation = {2, {"", {place, offset}}};
  g_strlcpy(equation.inputs[0], x->term, sizeof(Term));
  equation.inputs[0][term_find(x->term, place)] = 'x';
  split_letter(x, place, place, w.places, offset, w.width);
  g_strlcpy(equation.output, x->term, sizeof(Term));
  if ((w.width == 1 || w.dilation == 1) && (w.places == 1 || w.stride == w.width)) {
    x->value = build_reshape(b, x->value, x->shape);
    return;
  }
  Value places = build_iota(b, (Shape){SHARDC_I64, 2, {w.places, 1}}, 0);
  Value offsets = build_iota(b, (Shape){SHARDC_I64, 1, {w.width}}, 0);
  offsets = with_integer(b, OP_ADD, with_integer(b, OP_MUL, offsets, w.dilation), w.first);
  Value indices = build_binary(b, OP_ADD, with_integer(b, OP_MUL, places, w.stride), offsets);
  x->value =
      build_gather(b, equation_text(b->program, &equation), x->value, VALUES(indices), "clamp");
}

static void split_groups(Builder *b, Convolution *c) {
  for (ConvolutionRole role = CONV_INPUT; role < CONV_TENSORS && c->groups > 1; role++) {
    ConvolutionTensor *x = &c->tensors[role];
    char letter = role == CONV_INPUT ? 'i' : 'o';
    split_letter(x, letter, GROUP, c->groups, letter,
                 size_divide(size_along(x, letter), c->groups));
    if (role != c->computed)
      x->value = build_reshape(b, x->value, x->shape);
  }
}

static Value contract(Builder *b, const Convolution *c, Shape shape) {
  const ConvolutionTensor *x = &c->tensors[convolution_operand_role(c->computed, 0)];
  const ConvolutionTensor *y = &c->tensors[convolution_operand_role(c->computed, 1)];
  g_autofree char *text =
      g_strdup_printf("%s,%s->%s", x->term, y->term, c->tensors[c->computed].term);
  return build_reshape(b, build_einsum(b, text, x->value, y->value, shape.type), shape);
}

// Where windows tile the input, their gradients side by side are the padded input's gradient.
static Value join_windows(Builder *b, const Convolution *c, Convolution *split) {
  ConvolutionTensor padded = c->tensors[CONV_INPUT];
  for (int i = 0; i < spatial_rank(c); i++) {
    padded.shape.dims[spatial_dim(c, CONV_INPUT, i)] = windows_reach(c, i);
    split_letter(&split->tensors[CONV_INPUT], PLACE + i, PLACE + i, spatial_size(c, CONV_OUTPUT, i),
                 OFFSET + i, spatial_size(c, CONV_KERNEL, i));
  }
  padded.value = contract(b, split, padded.shape);
  for (int i = 0; i < spatial_rank(c); i++)
    pad_along(b, &padded, PLACE + i, -c->low.at[i], 1, spatial_size(c, CONV_INPUT, i));
  return padded.value;
}

Value build_window_einsum(Builder *b, const Convolution *c, WindowMaker *make_windows) {
  Convolution split = *c;
  split_groups(b, &split);
  if (c->computed == CONV_INPUT && windows_tile(c) && !make_windows)
    return join_windows(b, c, &split);
  for (int i = 0; i < spatial_rank(c); i++) {
    if (make_windows && make_windows(b, c, &split.tensors[windowed_role(c)], i))
      continue;
    int64_t width = spatial_size(c, CONV_KERNEL, i), dilation = c->dilations.at[i];
    int64_t low = c->low.at[i], stride = c->strides.at[i], last = kernel_span(c, i) - 1;
    if (c->computed == CONV_INPUT) { // its windows run backward over the output, spread out
      ConvolutionTensor *y = &split.tensors[CONV_OUTPUT];
      int64_t places = spatial_size(c, CONV_INPUT, i);
      pad_along(b, y, PLACE + i, last - low, stride, places + last);
      gather_windows(b, y, i, (WindowIndices){places, width, last, 1, -dilation});
    } else {
      ConvolutionTensor *x = &split.tensors[CONV_INPUT];
      int64_t places = spatial_size(c, CONV_OUTPUT, i);
      pad_along(b, x, PLACE + i, low, 1, windows_reach(c, i));
      gather_windows(b, x, i, (WindowIndices){places, width, 0, stride, dilation});
    }
  }
  return contract(b, &split, c->tensors[c->computed].shape);
}
