// StableHLO has one op for a convolution and its gradients. The gradients are written as JAX's
// autodiff writes them, which is what XLA knows to give to a library's backward kernels.
#include "lib/ops/convolution.h"
#include "passes/export_stablehlo/exporter.h"

// StableHLO's convolution: for each of its tensors, which of ours it is and what it calls our
// letters "bioABCD" or "bioMNOP".
typedef struct {
  ConvolutionRole roles[3];
  const char *labels[3];
} HloRoles;

static const HloRoles hlo_roles[] = {
    [CONV_OUTPUT] = {{CONV_INPUT, CONV_KERNEL, CONV_OUTPUT}, {"bf-", "-io", "b-f"}},
    [CONV_INPUT] = {{CONV_OUTPUT, CONV_KERNEL, CONV_INPUT}, {"b-f", "-io", "bf-"}},
    [CONV_KERNEL] = {{CONV_INPUT, CONV_OUTPUT, CONV_KERNEL}, {"fb-", "i-o", "-bf"}},
};

static MlirAttribute dimension_numbers(Builder *b, const Convolution *c) {
  static const char *const after[] = {"]x", "]->", "]"};
  const HloRoles *hlo = &hlo_roles[c->computed];
  g_autoptr(GString) text = g_string_new("");
  for (int i = 0; i < 3; i++) {
    const char *term = c->tensors[hlo->roles[i]].term;
    for (int dim = 0; term[dim]; dim++) {
      int feature = term_find("bio", term[dim]);
      int spatial = term[dim] - (hlo->roles[i] == CONV_KERNEL ? OFFSET : PLACE);
      g_string_append_printf(text, "%s%c", dim ? ", " : "[",
                             feature >= 0 ? hlo->labels[i][feature] : '0' + spatial);
    }
    g_string_append(text, after[i]);
  }
  return hlo_attr(b, "conv<%s>", text->str);
}

static bool spell_convolution(Builder *b, Op op, Value *results) {
  Convolution c = convolution_of(b->program, op);
  int count = spatial_rank(&c);
  Ints ones = {count, {1, 1, 1, 1}};
  const Ints *strides = &c.strides, *lhs_dilation = &ones, *rhs_dilation = &c.dilations;
  int64_t padding[MAX_SPATIAL_DIMS][2];
  for (int i = 0; i < count; i++) {
    int64_t low = c.low.at[i], high = high_padding(&c, i), last = kernel_span(&c, i) - 1;
    bool is_slack = c.computed == CONV_OUTPUT && high < 0 && high > -c.strides.at[i];
    padding[i][0] = c.computed == CONV_INPUT ? last - low : low;
    padding[i][1] = c.computed == CONV_INPUT ? last - high : is_slack ? 0 : high;
  }
  if (c.computed == CONV_INPUT) {
    transpose_kernel(b, &c);
    strides = &ones;
    lhs_dilation = &c.strides;
  } else if (c.computed == CONV_KERNEL) {
    strides = &c.dilations;
    rhs_dilation = &c.strides;
  }
  const ConvolutionRole *roles = hlo_roles[c.computed].roles;
  bool groups_batch = c.computed == CONV_KERNEL;
  results[0] = build_hlo(
      b, "stablehlo.convolution", VALUES(c.tensors[roles[0]].value, c.tensors[roles[1]].value),
      result_shape(b, op, 0),
      ATTRS({"dimension_numbers", dimension_numbers(b, &c)},
            list_attr(b, "window_strides", strides), list_attr(b, "rhs_dilation", rhs_dilation),
            list_attr(b, "lhs_dilation", lhs_dilation),
            table_attr(b, "padding", *padding, count, 2),
            number_attr(b, "feature_group_count", groups_batch ? 1 : c.groups),
            number_attr(b, "batch_group_count", groups_batch ? c.groups : 1),
            precision_config(b, op)));
  return true;
}

// cuDNN has no more than three spatial dimensions.
static bool spell_any_convolution(Builder *b, Op op, Value *results) {
  Convolution c = convolution_of(b->program, op);
  if (spatial_rank(&c) <= MAX_RUNTIME_SPATIAL_DIMS)
    return spell_convolution(b, op, results);
  results[0] = build_window_einsum(b, &c, NULL);
  return true;
}

const Spelling convolution_spellings[] = {
    {OP_CONVOLUTION, spell_any_convolution},
    {OP_CONVOLUTION_INPUT_GRADIENT, spell_any_convolution},
    {OP_CONVOLUTION_KERNEL_GRADIENT, spell_any_convolution},
    {0},
};
