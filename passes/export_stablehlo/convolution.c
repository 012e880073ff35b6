// Finds the convolution in an einsum over gathered windows, so that XLA need not store them.
//
// spmd.convolution expands to a pad and a gather for each spatial dimension, and an einsum:
//
//   %padded  = pad %x, 0 low [0, 0, 1] high [0, 0, 1]
//   %windows = gather "bix,AM->biAM" %padded, 2 * iota(A) + iota(M)
//   %y       = einsum "biAM,oiM->boA" %windows, %kernel
//
// Going up from the einsum, the gather gives the stride of 2, and the pad the padding. The other
// letters take their roles from the terms that have them.
#include "lib/ops/match.h"
#include "lib/transforms/indices.h"
#include "passes/export_stablehlo/exporter.h"

enum { MAX_SPATIAL = 3 }; // as in cuDNN

typedef struct {
  char place, offset; // the letters that count the windows, and the elements of one
  int64_t stride, dilation, input_dilation;
  int64_t padding[2];
} SpatialDim;

// The einsum "input,kernel->output" with the gathers and pads found so far undone. The input's term
// has the `place` of each spatial dimension.
typedef struct {
  Value input, kernel;
  Term input_term, kernel_term, output_term;
  int count;
  SpatialDim spatial[MAX_SPATIAL];
} Convolution;

static bool absorb_gather(Program *program, Convolution *c) {
  Op gather = defining_op(c->input);
  if (op_kind(gather) != OP_GATHER || operand_count(gather) != 2 ||
      rank_of(operand(gather, 1)) != 2 || c->count == MAX_SPATIAL)
    return false;
  Equation equation = equation_of(gather);
  Shape indices = shape_of(program, operand(gather, 1));
  Progression p = progression_of(program, operand(gather, 1));
  const char *own = equation.inputs[1];
  SpatialDim s = {c->input_term[term_find(equation.output, own[0])],
                  c->input_term[term_find(equation.output, own[1])],
                  indices.dims[0] > 1 ? p.steps[0] : 1, indices.dims[1] > 1 ? p.steps[1] : 1, 1};
  if (p.start.ptr || p.constant || s.stride < 1 || s.dilation < 1 ||
      rank_of(operand(gather, 0)) + 1 != rank_of(c->input) || term_has(c->kernel_term, s.place) ||
      term_has(c->output_term, s.offset) || strpbrk(equation.inputs[0], own))
    return false;
  for (int i = 0; i < c->count; i++)
    if (c->spatial[i].place == s.place)
      return false;
  int dim = __builtin_ctz(dims_missing_from(equation.inputs[0], equation.output));
  int64_t span = (indices.dims[0] - 1) * s.stride + (indices.dims[1] - 1) * s.dilation + 1;
  int64_t unread = shape_of(program, operand(gather, 0)).dims[dim] - span;
  if (unread < 0)
    return false;
  s.padding[1] = unread < s.stride ? 0 : -unread; // or one more window would fit

  Term term = "";
  for (const char *letter = equation.inputs[0]; *letter; letter++) {
    int at = term_find(equation.output, *letter);
    term_append(term, at < 0 ? s.place : c->input_term[at]);
  }
  g_strlcpy(c->input_term, term, sizeof term);
  c->input = operand(gather, 0);
  c->spatial[c->count++] = s;
  return true;
}

// Takes a pad of the spatial dimension that was found last.
static void absorb_pad(Program *program, Convolution *c) {
  SpatialDim *s = &c->spatial[c->count - 1];
  int dim = term_find(c->input_term, s->place);
  Op pad = defining_op(c->input);
  double fill;
  if (op_kind(pad) != OP_PAD || !is_uniform_constant(operand(pad, 1), &fill) || fill != 0 ||
      padded_dims(pad) & ~(1U << dim) || shape_of(program, operand(pad, 0)).dims[dim] == 0)
    return;
  s->padding[0] += attr_ints(pad, "low").at[dim];
  s->padding[1] += attr_ints(pad, "high").at[dim];
  s->input_dilation += attr_flag(pad, "interior") ? attr_ints(pad, "interior").at[dim] : 0;
  c->input = operand(pad, 0);
}

static bool match_convolution(Program *program, Op einsum, int side, Convolution *c) {
  Equation equation = equation_of(einsum);
  *c = (Convolution){operand(einsum, side), operand(einsum, !side)};
  g_strlcpy(c->input_term, equation.inputs[side], sizeof(Term));
  g_strlcpy(c->kernel_term, equation.inputs[!side], sizeof(Term));
  g_strlcpy(c->output_term, equation.output, sizeof(Term));
  while (absorb_gather(program, c))
    absorb_pad(program, c);
  for (int i = 0; i < c->count / 2; i++) { // the last dimension was gathered last
    SpatialDim last = c->spatial[c->count - 1 - i];
    c->spatial[c->count - 1 - i] = c->spatial[i];
    c->spatial[i] = last;
  }
  Shape kernel = shape_of(program, c->kernel), input = shape_of(program, c->input);
  return c->count > 0 && shape_elements(&kernel) > 0 && shape_elements(&input) > 0;
}

// One of the three tensors as StableHLO takes it. Each dimension has a label, such as `f` for the
// features or `0` for a spatial dimension, and merges any number of letters.
typedef struct {
  int rank;
  char labels[MAX_SPATIAL + 2];
  Term letters[MAX_SPATIAL + 2];
} ConvolutionTensor;

// Keeps the dimensions in the order that their first letters have in `term`, so that no transpose
// is needed unless merged letters lie apart.
static void add_dim(ConvolutionTensor *t, const char *term, char label, const char *major,
                    const char *minor) {
  Term letters = "";
  term_extend(letters, major);
  term_extend(letters, minor);
  int at = t->rank++;
  for (; at > 0 && term_find(term, *t->letters[at - 1]) > term_find(term, *letters); at--) {
    t->labels[at] = t->labels[at - 1];
    g_strlcpy(t->letters[at], t->letters[at - 1], sizeof(Term));
  }
  t->labels[at] = label;
  g_strlcpy(t->letters[at], letters, sizeof(Term));
}

// The shape with merged letters. `order` gets all letters in that order.
static Shape merged_shape(const ConvolutionTensor *t, const char *term, Shape shape, Term order) {
  Shape merged = {shape.type, t->rank};
  *order = '\0';
  for (int dim = 0; dim < t->rank; dim++) {
    Shape own = shape_reduced(shape, dims_missing_from(term, t->letters[dim]), false);
    merged.dims[dim] = shape_elements(&own);
    term_extend(order, t->letters[dim]);
  }
  return merged;
}

static Value build_merged(Builder *b, const ConvolutionTensor *t, const char *term, Value x) {
  Term order;
  Shape merged = merged_shape(t, term, shape_of(b->program, x), order);
  return build_reshape(b, build_aligned(b, x, term, order), merged);
}

static MlirAttribute dimension_numbers(Builder *b, const ConvolutionTensor *tensors) {
  static const char *const after[] = {"]x", "]->", "]"};
  g_autoptr(GString) text = g_string_new("");
  for (int i = 0; i < 3; i++) {
    for (int dim = 0; dim < tensors[i].rank; dim++)
      g_string_append_printf(text, "%s%c", dim ? ", " : "[", tensors[i].labels[dim]);
    g_string_append(text, after[i]);
  }
  return hlo_attr(b, "conv<%s>", text->str);
}

// The letters that are not spatial.
typedef struct {
  Term batch, groups, inputs, outputs;
} ConvolutionRoles;

static ConvolutionRoles find_roles(const Convolution *c) {
  ConvolutionRoles roles = {0};
  Term places = "";
  for (int i = 0; i < c->count; i++)
    term_append(places, c->spatial[i].place);
  for (const char *letter = c->input_term; *letter; letter++) {
    if (term_has(c->kernel_term, *letter))
      term_append(term_has(c->output_term, *letter) ? roles.groups : roles.inputs, *letter);
    else if (!term_has(places, *letter))
      term_append(roles.batch, *letter);
  }
  for (const char *letter = c->output_term; *letter; letter++)
    if (!term_has(c->input_term, *letter))
      term_append(roles.outputs, *letter);
  return roles;
}

// In the gradient of a kernel the windows are few and long, and the groups divide the batch.
static bool has_batch_groups(Program *program, const Convolution *c, Shape output) {
  Shape kernel = shape_of(program, c->kernel);
  const SpatialDim *s = &c->spatial[0];
  return kernel.dims[term_find(c->kernel_term, s->offset)] >
         output.dims[term_find(c->output_term, s->place)];
}

Value build_convolution(Builder *b, Op einsum) {
  Convolution c;
  if (!match_convolution(b->program, einsum, 0, &c) &&
      !match_convolution(b->program, einsum, 1, &c))
    return NO_VALUE;
  Shape shape = result_shape(b, einsum, 0);
  ConvolutionRoles roles = find_roles(&c);
  bool by_batch = has_batch_groups(b->program, &c, shape);
  ConvolutionTensor tensors[3] = {0}, *input = tensors, *kernel = tensors + 1,
                    *output = tensors + 2;
  add_dim(input, c.input_term, 'b', by_batch ? roles.groups : "", roles.batch);
  add_dim(input, c.input_term, 'f', by_batch ? "" : roles.groups, roles.inputs);
  add_dim(kernel, c.kernel_term, 'i', "", roles.inputs);
  add_dim(kernel, c.kernel_term, 'o', roles.groups, roles.outputs);
  add_dim(output, c.output_term, 'b', "", roles.batch);
  add_dim(output, c.output_term, 'f', roles.groups, roles.outputs);
  Ints strides = {0}, dilations = {0}, input_dilations = {0};
  int64_t padding[MAX_SPATIAL][2];
  for (int i = 0; i < c.count; i++) {
    const SpatialDim *s = &c.spatial[i];
    add_dim(input, c.input_term, (char)('0' + i), "", (Term){s->place});
    add_dim(kernel, c.kernel_term, (char)('0' + i), "", (Term){s->offset});
    add_dim(output, c.output_term, (char)('0' + i), "", (Term){s->place});
    append_int(&strides, s->stride);
    append_int(&dilations, s->dilation);
    append_int(&input_dilations, s->input_dilation);
    memcpy(padding[i], s->padding, sizeof s->padding);
  }
  Shape grouped = shape_reduced(shape, dims_missing_from(c.output_term, roles.groups), false);
  int64_t groups = shape_elements(&grouped);
  Value operands[] = {build_merged(b, input, c.input_term, c.input), NO_VALUE};
  operands[1] = build_merged(b, kernel, c.kernel_term, c.kernel);
  Term order;
  Value y = build_hlo(
      b, "stablehlo.convolution", operands, 2, merged_shape(output, c.output_term, shape, order),
      ATTRS({"dimension_numbers", dimension_numbers(b, tensors)},
            list_attr(b, "window_strides", &strides), list_attr(b, "rhs_dilation", &dilations),
            list_attr(b, "lhs_dilation", &input_dilations),
            table_attr(b, "padding", *padding, c.count, 2),
            number_attr(b, "feature_group_count", by_batch ? 1 : groups),
            number_attr(b, "batch_group_count", by_batch ? groups : 1),
            precision_config(b, einsum)));
  Shape apart = shape;
  for (int dim = 0; dim < shape.rank; dim++)
    apart.dims[dim] = shape.dims[term_find(c.output_term, order[dim])];
  return build_aligned(b, build_reshape(b, y, apart), order, c.output_term);
}
