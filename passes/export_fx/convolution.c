// A convolution and its gradients become calls of PyTorch's kernels, in PyTorch's order of
// dimensions. What those lack, which is integers and a fourth dimension, becomes an einsum.
#include "lib/ops/convolution.h"
#include "passes/export_fx/kernel_op.h"
#include "passes/export_fx/steps.h"

static void append_list(GString *out, const char *name, const int64_t *values, int count) {
  g_string_append_printf(out, ", '%s': [", name);
  for (int i = 0; i < count; i++)
    g_string_append_printf(out, "%s%" G_GINT64_FORMAT, i ? ", " : "", values[i]);
  g_string_append_c(out, ']');
}

static Value build_call(Builder *b, const Convolution *c) {
  static const char *const targets[] = {"shardc.convolution_input_gradient",
                                        "shardc.convolution_kernel_gradient", "shardc.convolution"};
  static const char *const letters[] = {"biABC", "oiMNO", "boABC"};
  const ConvolutionTensor *computed = &c->tensors[c->computed];
  Term orders[CONV_TENSORS];
  for (ConvolutionRole role = CONV_INPUT; role < CONV_TENSORS; role++)
    g_strlcpy(orders[role], letters[role], computed->shape.rank + 1);
  Value operands[2];
  for (int i = 0; i < 2; i++) {
    ConvolutionRole role = convolution_operand_role(c->computed, i);
    Value x = build_cast(b, c->tensors[role].value, computed->shape.type);
    operands[i] = build_aligned(b, x, c->tensors[role].term, orders[role]);
  }
  Shape shape = computed->shape;
  for (int dim = 0; dim < shape.rank; dim++)
    shape.dims[dim] = size_along(computed, orders[c->computed][dim]);
  g_autoptr(GString) keywords = g_string_new(NULL);
  g_string_printf(keywords, "'groups': %" G_GINT64_FORMAT, c->groups);
  append_list(keywords, "shape", shape.dims, shape.rank);
  append_list(keywords, "stride", c->strides.at, spatial_rank(c));
  append_list(keywords, "dilation", c->dilations.at, spatial_rank(c));
  append_list(keywords, "padding", c->low.at, spatial_rank(c));
  Op call = build_kernel_op(b, targets[c->computed], keywords->str, operands, 2, &shape, 1);
  return build_aligned(b, result(call, 0), orders[c->computed], computed->term);
}

static void replace_convolutions(Program *program, bool by_calls) {
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    if (!is_convolution(op))
      continue;
    Builder b = builder_before(program, op);
    Convolution c = convolution_of(program, op);
    if (by_calls)
      replace_op(op, (Value[]){build_call(&b, &c)});
    else if (spatial_rank(&c) > MAX_RUNTIME_SPATIAL_DIMS ||
             !dtype_is_float(dtype_of(operand(op, 0))))
      replace_op(op, (Value[]){build_window_einsum(&b, &c, NULL)});
  }
}

void expand_rare_convolutions(Program *program) {
  replace_convolutions(program, false);
}

void call_convolutions(Program *program) {
  replace_convolutions(program, true);
}
