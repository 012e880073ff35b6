// One description of a convolution and of its two gradients.
//
// Along a spatial dimension, place A of the output and offset M of the kernel meet the input at
// A * stride + M * dilation - low. Outside the input there are zeros. The kernel's spatial sizes
// are fixed, and the others may vary from call to call.
#pragma once

#include "lib/ops/build.h"
#include "runtime/geometry/convolution.h"

enum { MAX_SPATIAL_DIMS = 4 };
// Spatial dimension i has the letter PLACE + i, and OFFSET + i in the kernel.
enum { PLACE = 'A', OFFSET = 'M' };

typedef struct {
  Value value; // means nothing in the tensor that is to be computed
  Shape shape;
  Term term;
} ConvolutionTensor;

typedef struct {
  ConvolutionRole computed;
  ConvolutionTensor tensors[CONV_TENSORS];
  Ints strides, low, dilations; // by spatial dimension
  int64_t groups;
} Convolution;

static inline bool is_convolution(Op op) {
  OpKind kind = op_kind(op);
  return kind == OP_CONVOLUTION || kind == OP_CONVOLUTION_INPUT_GRADIENT ||
         kind == OP_CONVOLUTION_KERNEL_GRADIENT;
}

// Also reads an spmd.fused_convolution. It ignores `input_dilation` and `batch_groups`, which
// simplification removes.
Convolution convolution_of(Program *program, Op op);
Value build_convolution(Builder *b, const Convolution *c);
const char *convolution_equation(Program *program, const Convolution *c);

static inline int spatial_rank(const Convolution *c) {
  return c->strides.count;
}
static inline Size size_along(const ConvolutionTensor *x, int letter) {
  return x->shape.dims[term_find(x->term, (char)letter)];
}
static inline int spatial_dim(const Convolution *c, ConvolutionRole role, int i) {
  return term_find(c->tensors[role].term, (char)((role == CONV_KERNEL ? OFFSET : PLACE) + i));
}
static inline Size spatial_size(const Convolution *c, ConvolutionRole role, int i) {
  return c->tensors[role].shape.dims[spatial_dim(c, role, i)];
}
// From the first element of a window to its last.
static inline int64_t kernel_span(const Convolution *c, int i) {
  return (spatial_size(c, CONV_KERNEL, i) - 1) * c->dilations.at[i] + 1;
}
static inline bool varies_along(const Convolution *c, int i) {
  return size_symbols(spatial_size(c, CONV_INPUT, i) | spatial_size(c, CONV_OUTPUT, i));
}
// How far the last window reaches past the input; negative if it ends before. Sizes are fixed.
static inline int64_t high_padding(const Convolution *c, int i) {
  return (spatial_size(c, CONV_OUTPUT, i) - 1) * c->strides.at[i] + kernel_span(c, i) -
         c->low.at[i] - spatial_size(c, CONV_INPUT, i);
}
// The same over all calls. Windows of 3 with a stride of 2 and no `low` leave one element over if
// the input's size is even, so they have the range from -1 to 0.
typedef struct {
  int64_t least, most;
} PaddingRange;
PaddingRange high_padding_range(const Program *program, const Convolution *c, int i);
// The tensor that is read through windows, and the one whose places read it.
static inline ConvolutionRole windowed_role(const Convolution *c) {
  return c->computed == CONV_INPUT ? CONV_OUTPUT : CONV_INPUT;
}
static inline ConvolutionRole reading_role(const Convolution *c) {
  return c->computed == CONV_INPUT ? CONV_INPUT : CONV_OUTPUT;
}
// Whether each place of the output reads just the same place of the input.
bool is_pointwise_along(const Convolution *c, int i);
// Whether the windows follow each other with no gap or overlap, so that they are a reshape of the
// input once that is padded by a fixed amount.
bool tiles_along(const Convolution *c, int i);
bool windows_tile(const Convolution *c); // along every dimension
// The kernel's spatial dimensions that have more than one element, as bits.
unsigned kernel_spatial_dims(const Convolution *c);
// The operand of the reverse that gives the kernel, if it reverses just those; or NO_VALUE.
Value unreversed_kernel(Program *program, const Convolution *c);

void rename_letter(ConvolutionTensor *x, int from, int to);
void swap_letters(ConvolutionTensor *x, char first, char second);
// Makes the kernel that of the transposed convolution: reversed in space, with the inputs and the
// outputs of each group exchanged. Doing this twice gives the kernel back. Without a builder, only
// the shape and the term change.
void transpose_kernel(Builder *b, Convolution *c);
// Puts `gap - 1` zeros between the input's elements. Sizes are fixed.
void spread_input(Builder *b, Convolution *c, const Ints *gaps);
// Replaces the dimension `old` by `major` and `minor`, in the term and the shape.
void split_letter(ConvolutionTensor *x, int old, int major, Size major_size, int minor,
                  Size minor_size);
// Replaces spatial dimension i of x by its windows and their elements, or returns false.
typedef bool WindowMaker(Builder *b, const Convolution *c, ConvolutionTensor *x, int i);
// The op as an einsum over its windows, which it stores unless they tile. `make_windows` may be
// NULL.
Value build_window_einsum(Builder *b, const Convolution *c, WindowMaker *make_windows);
