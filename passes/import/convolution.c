// A convolution is an einsum of the kernel with the input's windows. Windows that tile the input,
// as a vision transformer's patches do, are a reshape; any others are gathered.
#include "lib/ops/equation.h"
#include "passes/import/importer.h"

#include <string.h>

enum { INPUT, KERNEL, OUTPUT, MAX_SPATIAL = 4 };

// Spatial dimension i counts its windows with PLACE + i, and runs within one with OFFSET + i.
enum { PLACE = 'A', OFFSET = 'M', GROUP = 'g' };

typedef struct {
  Value value;
  Term term;
} Named;

// Reads `conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>` as "bABi", "MNio" and "bABo".
static bool read_terms(Op op, int rank, Term *terms) {
  static const char *const theirs[] = {"bf0123", "io0123", "bf0123"};
  static const char *const ours[] = {"biABCD", "ioMNOP", "boABCD"};
  const char *text = opaque_text(attr(op, "dimension_numbers"));
  for (int t = INPUT; t <= OUTPUT && text; t++) {
    text = strchr(text, '[');
    for (int d = 0; d < rank && text; d++) {
      text = skip_space(text + 1);
      int role = *text ? term_find(theirs[t], *text) : -1;
      if (role < 0 || role >= rank || term_has(terms[t], ours[t][role]))
        return malformed(op, "dimension_numbers");
      term_append(terms[t], ours[t][role]);
      text = skip_space(text + 1);
      text = *text == (d + 1 < rank ? ',' : ']') ? text : NULL;
    }
  }
  return text || malformed(op, "dimension_numbers");
}

static int64_t size_along(Importer *im, const Named *x, char letter) {
  return source_shape(im, x->value).dims[term_find(x->term, letter)];
}

// Replaces the dimension `old` by `major` and `minor`, and returns the shape that has both.
static Shape split_letter(Importer *im, Named *x, char old, char major, int64_t major_size,
                          char minor, int64_t minor_size) {
  Shape shape = source_shape(im, x->value);
  int dim = term_find(x->term, old);
  for (int d = shape.rank++; d > dim; d--) {
    shape.dims[d] = shape.dims[d - 1];
    x->term[d] = x->term[d - 1];
  }
  x->term[dim] = major;
  x->term[dim + 1] = minor;
  shape.dims[dim] = major_size;
  shape.dims[dim + 1] = minor_size;
  return shape;
}

static bool split_groups(Importer *im, Op op, Named *x, char letter, int64_t groups) {
  int64_t size = size_along(im, x, letter);
  if (size % groups != 0)
    return op_error(op, "has a group count that does not divide its dimension");
  x->value = build_reshape(im->b, x->value,
                           split_letter(im, x, letter, GROUP, groups, letter, size / groups));
  return true;
}

static void take_windows(Importer *im, Named *x, int spatial, int64_t places, int64_t stride,
                         int64_t size, int64_t dilation) {
  Builder *b = im->b;
  char place = (char)(PLACE + spatial), offset = (char)(OFFSET + spatial);
  int dim = term_find(x->term, place);
  bool tiles = (size == 1 || dilation == 1) && (places == 1 || stride == size);
  // The kernel's gradient exchanges the roles of places and offsets.
  if (tiles || (stride == 1 && dilation == places)) {
    x->value = build_strided_slice(b, x->value, dim, 0, 1, places * size);
    x->value = build_reshape(b, x->value,
                             tiles ? split_letter(im, x, place, place, places, offset, size)
                                   : split_letter(im, x, place, offset, size, place, places));
    return;
  }
  Equation equation = {2, {"", {place, offset}}};
  g_strlcpy(equation.inputs[0], x->term, sizeof(Term));
  equation.inputs[0][dim] = 'x';
  split_letter(im, x, place, place, places, offset, size);
  g_strlcpy(equation.output, x->term, sizeof(Term));
  Value starts =
      with_integer(b, OP_MUL, build_iota(b, (Shape){SHARDC_I64, 2, {places, 1}}, 0), stride);
  Value offsets =
      with_integer(b, OP_MUL, build_iota(b, (Shape){SHARDC_I64, 1, {size}}, 0), dilation);
  x->value = build_gather(b, equation_text(b->program, &equation), x->value,
                          VALUES(build_binary(b, OP_ADD, starts, offsets)), "clamp");
}

static bool pad_input(Importer *im, Op op, Named *x, int spatial) {
  Ints low, high, dilation;
  if (!read_padding(op, spatial, &low, &high) ||
      !read_per_dim(op, "lhs_dilation", spatial, 1, true, &dilation))
    return false;
  Ints before = {spatial + 2}, after = before, between = before;
  for (int i = 0; i < spatial; i++) {
    int dim = term_find(x->term, (char)(PLACE + i));
    before.at[dim] = low.at[i];
    after.at[dim] = high.at[i];
    between.at[dim] = dilation.at[i] - 1;
  }
  Value zero = build_scalar(im->b, dtype_of(x->value), 0);
  x->value = build_padded(im, op, x->value, zero, &before, &after, &between);
  return x->value.ptr;
}

static bool reverse_kernel(Importer *im, Op op, Named *kernel, int spatial) {
  MlirAttribute flags = attr(op, "window_reversal");
  if (!flags.ptr)
    return true;
  if (!mlirAttributeIsADenseBoolArray(flags) || mlirDenseArrayGetNumElements(flags) != spatial)
    return malformed(op, "window_reversal");
  Ints dims = {0};
  for (int i = 0; i < spatial; i++)
    if (mlirDenseBoolArrayGetElement(flags, i))
      dims.at[dims.count++] = term_find(kernel->term, (char)(OFFSET + i));
  kernel->value = build_reverse(im->b, kernel->value, &dims);
  return true;
}

static bool convert_convolution(Importer *im, Source *s) {
  Op op = s->op;
  int rank = s->shape.rank, spatial = rank - 2;
  if (spatial < 0 || spatial > MAX_SPATIAL || rank_of(s->inputs[0]) != rank ||
      rank_of(s->inputs[1]) != rank)
    return op_error(op, "needs tensors of one rank, with at most %d spatial dimensions",
                    MAX_SPATIAL);
  Term terms[3] = {""};
  Ints strides, dilations;
  int64_t feature_groups, batch_groups;
  if (!read_terms(op, rank, terms) || !read_int(op, "feature_group_count", &feature_groups) ||
      !read_int(op, "batch_group_count", &batch_groups) ||
      !read_per_dim(op, "window_strides", spatial, 1, true, &strides) ||
      !read_per_dim(op, "rhs_dilation", spatial, 1, true, &dilations))
    return false;
  if (MIN(feature_groups, batch_groups) != 1)
    return op_error(op, "needs positive group counts, of which one is 1");
  Named x = {s->inputs[0]}, kernel = {s->inputs[1]}, y = {result(op, 0)};
  memcpy(x.term, terms[INPUT], sizeof(Term));
  memcpy(kernel.term, terms[KERNEL], sizeof(Term));
  memcpy(y.term, terms[OUTPUT], sizeof(Term));
  if (!pad_input(im, op, &x, spatial) || !reverse_kernel(im, op, &kernel, spatial))
    return false;

  int64_t groups = MAX(feature_groups, batch_groups), features = size_along(im, &kernel, 'o');
  if (groups > 1 && (!split_groups(im, op, &x, batch_groups > 1 ? 'b' : 'i', groups) ||
                     !split_groups(im, op, &kernel, 'o', groups)))
    return false;
  bool fits = size_along(im, &x, 'i') == size_along(im, &kernel, 'i') &&
              size_along(im, &x, 'b') == size_along(im, &y, 'b') &&
              features == size_along(im, &y, 'o');
  Shape kernel_shape = source_shape(im, kernel.value), input_shape = source_shape(im, x.value);
  if (fits && !(shape_elements(&s->shape) && shape_elements(&kernel_shape) &&
                shape_elements(&input_shape))) {
    s->results[0] = build_full(im->b, s->shape, 0);
    return true;
  }
  double elements = (double)shape_elements(&input_shape);
  for (int i = 0; fits && i < spatial; i++) {
    int64_t size = size_along(im, &kernel, (char)(OFFSET + i));
    int64_t length = size_along(im, &x, (char)(PLACE + i));
    int64_t places = window_count(length, size, dilations.at[i], strides.at[i]);
    if ((elements *= (double)places * (double)size / (double)length) > (double)MAX_ELEMENTS)
      return op_error(op, "has windows of more than 2^%d elements in all", MAX_ELEMENTS_LOG2);
    if ((fits = places == size_along(im, &y, (char)(PLACE + i))))
      take_windows(im, &x, i, places, strides.at[i], size, dilations.at[i]);
  }
  if (!fits)
    return op_error(op, "has shapes that do not fit its attributes");

  if (groups > 1)
    split_letter(im, &y, 'o', GROUP, groups, 'o', features / groups);
  g_autofree char *equation = g_strdup_printf("%s,%s->%s", x.term, kernel.term, y.term);
  Value grouped = build_contraction(im->b, equation, x.value, kernel.value, s->shape.type);
  s->results[0] = build_reshape(im->b, grouped, s->shape);
  return true;
}

const Converter convolution_converters[] = {
    {"stablehlo.convolution", convert_convolution, 2, 1},
    {NULL},
};
