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

// Of windows that tile.
static Size windows_reach(const Convolution *c, int i) {
  return size_multiply(spatial_size(c, CONV_OUTPUT, i), spatial_size(c, CONV_KERNEL, i));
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

// For each place that reads and each offset of the kernel, the index that they meet. It lies out of
// range where they meet a zero.
static Value build_window_indices(Builder *b, const Convolution *c, int i) {
  Size count = spatial_size(c, reading_role(c), i), width = spatial_size(c, CONV_KERNEL, i);
  int64_t stride = c->strides.at[i];
  Value places = build_iota(b, (Shape){SHARDC_I64, 2, {count, 1}}, 0);
  Value shifts = build_iota(b, (Shape){SHARDC_I64, 1, {width}}, 0);
  shifts = with_integer(b, OP_MUL, shifts, c->dilations.at[i]);
  shifts = with_integer(b, OP_SUB, shifts, c->low.at[i]);
  if (c->computed != CONV_INPUT)
    return build_binary(b, OP_ADD, with_integer(b, OP_MUL, places, stride), shifts);
  Value starts = build_binary(b, OP_SUB, places, shifts);
  if (stride == 1)
    return starts;
  Value is_window = build_compare(b, "eq", with_integer(b, OP_REM, starts, stride),
                                  build_integer(b, SHARDC_I64, 0));
  return build_where(b, is_window, with_integer(b, OP_DIV, starts, stride),
                     build_integer(b, SHARDC_I64, -1));
}

// The exporters take only indices in range, so x gets a zero at each end, which stands for all.
static Value keep_in_range(Builder *b, ConvolutionTensor *x, char place, Value indices) {
  int64_t size = size_along(x, place) + 2;
  pad_along(b, x, place, 1, 1, size);
  indices = with_integer(b, OP_MAX, with_integer(b, OP_ADD, indices, 1), 0);
  return with_integer(b, OP_MIN, indices, size - 1);
}

// Replaces spatial dimension i of x by two: its windows, and the elements of each.
static void gather_windows(Builder *b, const Convolution *c, ConvolutionTensor *x, int i) {
  char place = (char)(PLACE + i), offset = (char)(OFFSET + i);
  bool is_reshape = c->computed == CONV_INPUT ? is_pointwise_along(c, i) : tiles_along(c, i);
  Value indices = is_reshape ? NO_VALUE : build_window_indices(b, c, i);
  if (is_reshape && !is_pointwise_along(c, i))
    pad_along(b, x, place, c->low.at[i], 1, windows_reach(c, i));
  if (!is_reshape && !varies_along(c, i))
    indices = keep_in_range(b, x, place, indices);
  Equation equation = {2, {"", {place, offset}}};
  g_strlcpy(equation.inputs[0], x->term, sizeof(Term));
  equation.inputs[0][term_find(x->term, place)] = 'x';
  split_letter(x, place, place, spatial_size(c, reading_role(c), i), offset,
               spatial_size(c, CONV_KERNEL, i));
  g_strlcpy(equation.output, x->term, sizeof(Term));
  x->value = is_reshape ? build_reshape(b, x->value, x->shape)
                        : build_gather(b, equation_text(b->program, &equation), x->value,
                                       VALUES(indices), varies_along(c, i) ? "zero" : "clamp");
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
    if (!is_pointwise_along(c, i))
      pad_along(b, &padded, PLACE + i, -c->low.at[i], 1, spatial_size(c, CONV_INPUT, i));
  return padded.value;
}

Value build_window_einsum(Builder *b, const Convolution *c, WindowMaker *make_windows) {
  Convolution split = *c;
  split_groups(b, &split);
  if (c->computed == CONV_INPUT && windows_tile(c) && !make_windows)
    return join_windows(b, c, &split);
  ConvolutionTensor *windowed = &split.tensors[windowed_role(c)];
  for (int i = 0; i < spatial_rank(c); i++)
    if (!make_windows || !make_windows(b, c, windowed, i))
      gather_windows(b, c, windowed, i);
  return contract(b, &split, c->tensors[c->computed].shape);
}
