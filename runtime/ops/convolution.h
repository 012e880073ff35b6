// A convolution or one of its gradients, with an epilogue.
//
// The input is [batch, spatial..., groups * inputs], and the output [batch, spatial..., groups *
// outputs]. The kernel's dimensions may have any order.
#pragma once

#include "runtime/core/rank.h"
#include "runtime/geometry/convolution.h"

// Place A of the output and offset M of the kernel meet the input at A * stride + M * dilation -
// low. Outside the input there are zeros, however far the windows reach.
typedef struct {
  int64_t sizes[CONV_TENSORS];
  int64_t stride, dilation, low;
} ConvolutionDim;

// It has no padding between its fields, so that memcmp compares it.
typedef struct ConvolutionShape {
  int64_t computed; // a ConvolutionRole
  int64_t spatial_rank, batch, groups, inputs, outputs;
  ConvolutionDim dims[MAX_RUNTIME_SPATIAL_DIMS]; // with fewer, the first ones have size 1
} ConvolutionShape;

typedef struct {
  int64_t output, input, dims[MAX_RUNTIME_SPATIAL_DIMS];
} KernelStrides;

typedef enum { EPILOGUE_ADD, EPILOGUE_SUB, EPILOGUE_MUL, EPILOGUE_MAX, EPILOGUE_MIN } EpilogueOp;

// Combines feature f of the result's pixel p with term[p * pixel_stride + f * feature_stride]. The
// term may be the result's own memory.
typedef struct {
  EpilogueOp op;
  Buffer term;
  int64_t pixel_stride, feature_stride;
} EpilogueStep;

typedef struct {
  ConvolutionShape shape;
  Buffer tensors[CONV_TENSORS]; // the computed one has the others' type or is f32
  KernelStrides kernel_strides;
  int kernel_parameter; // the parameter that the kernel is, or -1
  int epilogue_count;
  EpilogueStep epilogue[MAX_EPILOGUE_STEPS];
} ConvolutionStep;

static inline int64_t spatial_elements(const ConvolutionShape *shape, ConvolutionRole role) {
  return shape->dims[0].sizes[role] * shape->dims[1].sizes[role] * shape->dims[2].sizes[role];
}

// Of the input or the output.
static inline int64_t feature_count(const ConvolutionShape *shape, ConvolutionRole role) {
  return shape->groups * (role == CONV_INPUT ? shape->inputs : shape->outputs);
}

static inline int64_t kernel_elements(const ConvolutionShape *shape) {
  return shape->groups * shape->outputs * shape->inputs * spatial_elements(shape, CONV_KERNEL);
}

static inline int64_t window_span(const ConvolutionDim *dim) {
  return (dim->sizes[CONV_KERNEL] - 1) * dim->dilation + 1;
}
