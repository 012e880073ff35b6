// --spmd-form-convolutions prepares convolutions for the native runtime. On the CPU,
//
//   max(add(convolution "biAB,oiMN->boAB" %x, %w), %bias), 0
//     ->  fused_convolution "output" of "bABi,oiMN->bABo" %x', %w ... then "add max" %bias, 0
//
// between two transposes. What the runtime has no kernel for becomes an einsum over the windows.
#include "lib/ops/local.h"
#include "passes/form_convolutions/steps.h"
#include "passes/passes.h"

static bool has_kernel(Program *program, const Options *options, Op op) {
  Convolution c = convolution_of(program, op);
  return options->target == TARGET_CPU && dtype_has_kernels(dtype_of(operand(op, 0))) &&
         spatial_rank(&c) <= MAX_RUNTIME_SPATIAL_DIMS;
}

static bool is_matmul(Program *program, Op op) {
  Convolution c = convolution_of(program, op);
  for (int i = 0; i < spatial_rank(&c); i++)
    if (!is_pointwise_along(&c, i))
      return false;
  return c.groups == 1;
}

static void make_fused(Program *program, Op op) {
  Builder b = builder_before(program, op);
  const char *computes = convolution_role_name(convolution_of(program, op).computed);
  Value fused = build_local(&b, OP_FUSED_CONVOLUTION, VALUES(operand(op, 0), operand(op, 1)),
                            value_layout(program, result(op, 0)),
                            ATTRS(text_attr(&b, "computes", computes), same_attr(op, "equation"),
                                  same_attr(op, "strides"), same_attr(op, "low"),
                                  same_attr(op, "kernel_dilation"), same_attr(op, "groups"),
                                  same_attr(op, "spmd.has_halos")));
  replace_op(op, &fused);
}

static void form_in_function(Program *program, const Options *options, Op function) {
  // A matmul takes any order of dimensions, so 1x1 convolutions alone are no reason to transpose.
  bool calls_runtime = false;
  FOR_EACH_NESTED_OP(op, function) {
    if (is_convolution(op))
      calls_runtime |= has_kernel(program, options, op) && !is_matmul(program, op);
  }
  FOR_EACH_NESTED_OP(op, function) {
    if (is_convolution(op) && !(calls_runtime && has_kernel(program, options, op)))
      decompose_convolution(program, op);
  }
  if (!calls_runtime)
    return;
  put_channels_last(program, function);
  FOR_EACH_NESTED_OP(op, function) {
    if (is_convolution(op))
      make_fused(program, op);
    else
      extend_epilogue(program, op);
  }
  erase_unused_ops(op_block(function, 0));
}

bool form_convolutions(Program *program, const Options *options) {
  FOR_EACH_ENTRY(function, program) {
    form_in_function(program, options, function);
  }
  return true;
}
