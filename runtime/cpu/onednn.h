// Matrix products and convolutions on oneDNN.
#pragma once

#include "runtime/core/status.h"
#include "runtime/cpu/product.h"
#include "runtime/ops/convolution.h"

typedef struct Primitives Primitives; // one thread's

// Whether oneDNN multiplies matrices of these types fast on this machine.
bool onednn_takes(DType a, DType b);
// b is not packed. `primitives` starts as NULL.
SHARDC_MUST_USE ShardcStatus onednn_multiply(Primitives **primitives, const Gemm *product);
void onednn_release(Primitives *primitives);

// All that a convolution's primitive is made for. No size is 0, and no padding is negative. The
// result is f32. The fields leave no gaps, so that memcmp compares them.
typedef struct {
  ConvolutionShape shape;
  int32_t is_bf16;     // the operands
  int32_t accumulates; // a kernel's gradient is added to what is there
  KernelStrides kernel_strides;
  ConvolutionShape packed_for; // the shape that onednn_pack_kernel was given, or zeros
} ConvolutionPiece;

typedef struct {
  ConvolutionPiece piece;
  void *data[CONV_TENSORS];
  uint64_t step; // while this stays the same, the kernel at an address does not change
} ConvolutionCall;

SHARDC_MUST_USE ShardcStatus onednn_convolve(Primitives **primitives, const ConvolutionCall *call);
// Writes the kernel in the layout that the piece wants, unless it has that already or would grow.
SHARDC_MUST_USE ShardcStatus onednn_pack_kernel(Primitives **primitives,
                                                const ConvolutionPiece *piece, void *target,
                                                void *source, bool *is_packed);
