// The steps of --spmd-form-convolutions.
#pragma once

#include "lib/ops/convolution.h"

// Replaces a convolution of shares by an einsum over its windows.
void decompose_convolution(Program *program, Op op);
// Makes the features the last dimension of each convolution's input and output, and of the tensors
// between convolutions.
void put_channels_last(Program *program, Op function);
// Appends an elementwise op to the epilogue of the spmd.fused_convolution before it, if it can.
void extend_epilogue(Program *program, Op op);
