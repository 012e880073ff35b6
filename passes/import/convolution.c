// StableHLO's convolution becomes spmd.convolution, which checks the shapes.
#include "lib/ops/equation.h"
#include "passes/import/size_inference.h"

#include <string.h>

enum { INPUT, KERNEL, OUTPUT, MAX_SPATIAL = 4 };

// Reads `conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>` as "bABi", "MNio" and "bABo".
bool read_convolution_terms(Op op, int rank, Term *terms) {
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

static bool read_reversed_dims(Op op, const char *kernel, int spatial, Ints *dims) {
  MlirAttribute flags = attr(op, "window_reversal");
  *dims = (Ints){0};
  if (flags.ptr &&
      (!mlirAttributeIsADenseBoolArray(flags) || mlirDenseArrayGetNumElements(flags) != spatial))
    return malformed(op, "window_reversal");
  for (int i = 0; flags.ptr && i < spatial; i++)
    if (mlirDenseBoolArrayGetElement(flags, i))
      dims->at[dims->count++] = term_find(kernel, (char)('M' + i));
  return true;
}

// A dynamic_conv has its padding as an operand. This finds attributes that serve in its place.
static bool pad_input(Importer *im, Source *s, Term *terms, Value *x, Ints *low, Ints *high,
                      Ints *input_dilation) {
  VariableWindow windows[MAX_RANK];
  if (!read_convolution_windows(im, s->op, terms[KERNEL], windows))
    return false;
  for (int i = 0; i < s->shape.rank - 2; i++) {
    char letter = (char)('A' + i);
    if (!fix_padding(im, s, &windows[i], i, s->shape.dims[term_find(terms[OUTPUT], letter)],
                     term_find(terms[INPUT], letter), build_scalar(im->b, dtype_of(*x), 0), x))
      return false;
    low->at[i] = windows[i].low->number;
    high->at[i] = windows[i].high->number;
    input_dilation->at[i] = windows[i].input_dilation->number;
  }
  return true;
}

static bool convert_convolution(Importer *im, Source *s) {
  bool is_dynamic = s->count > 2;
  if (is_dynamic && !im->sizes)
    return convert_to_custom(im, s);
  Op op = s->op;
  int rank = s->shape.rank, spatial = rank - 2;
  if (spatial < 0 || spatial > MAX_SPATIAL || rank_of(s->inputs[0]) != rank ||
      rank_of(s->inputs[1]) != rank)
    return op_error(op, "needs tensors of one rank, with at most %d spatial dimensions",
                    MAX_SPATIAL);
  Term terms[3] = {""};
  Ints strides, low, high, input_dilation, kernel_dilation, reversed;
  int64_t groups, batch_groups;
  if (!read_convolution_terms(op, rank, terms) || !read_int(op, "feature_group_count", &groups) ||
      !read_int(op, "batch_group_count", &batch_groups) ||
      !read_per_dim(op, "window_strides", spatial, 1, true, &strides) ||
      !read_per_dim(op, "lhs_dilation", spatial, 1, true, &input_dilation) ||
      !read_per_dim(op, "rhs_dilation", spatial, 1, true, &kernel_dilation) ||
      !read_padding(op, spatial, &low, &high) ||
      !read_reversed_dims(op, terms[KERNEL], spatial, &reversed))
    return false;
  Builder *b = im->b;
  Value x = s->inputs[0], kernel = build_reverse(b, s->inputs[1], &reversed);
  if (is_dynamic && !pad_input(im, s, terms, &x, &low, &high, &input_dilation))
    return false;
  DType type = cast_factors(b, &x, &kernel, s->shape.type);
  g_autofree char *text = g_strdup_printf("%s,%s->%s", terms[INPUT], terms[KERNEL], terms[OUTPUT]);
  Value y =
      build(b, OP_CONVOLUTION, VALUES(x, kernel), shape_retyped(s->shape, type),
            ATTRS(text_attr(b, "equation", text), array_attr(b, "strides", strides.at, spatial),
                  array_attr(b, "low", low.at, spatial), array_attr(b, "high", high.at, spatial),
                  array_attr(b, "input_dilation", input_dilation.at, spatial),
                  array_attr(b, "kernel_dilation", kernel_dilation.at, spatial),
                  number_attr(b, "groups", groups), number_attr(b, "batch_groups", batch_groups)));
  import_precision(op, defining_op(y));
  s->results[0] = build_cast(b, y, s->shape.type);
  return op_rule(b->program, defining_op(y));
}

const Converter convolution_converters[] = {
    {"stablehlo.convolution", convert_convolution, 2, 1},
    {"stablehlo.dynamic_conv", convert_convolution, 3, 1},
    {NULL},
};
