// What the compiler and the runtime both know of convolutions.
#pragma once

// A convolution relates three tensors. The op and its two gradients each compute one of them from
// the other two, which are its operands in this order.
typedef enum { CONV_INPUT, CONV_KERNEL, CONV_OUTPUT, CONV_TENSORS } ConvolutionRole;

enum { MAX_RUNTIME_SPATIAL_DIMS = 3, MAX_EPILOGUE_STEPS = 8 };

static inline const char *convolution_role_name(ConvolutionRole role) {
  return role == CONV_INPUT ? "input" : role == CONV_KERNEL ? "kernel" : "output";
}

// The role of operand 0 or 1.
static inline ConvolutionRole convolution_operand_role(ConvolutionRole computed, int operand) {
  return (ConvolutionRole)(operand + (operand >= (int)computed));
}
