// Matrix products on oneDNN.
#pragma once

#include "runtime/core/status.h"
#include "runtime/cpu/product.h"

typedef struct Primitives Primitives; // one thread's

// Whether oneDNN multiplies matrices of these types fast on this machine.
bool onednn_takes(DType a, DType b);
// b is not packed. `primitives` starts as NULL.
SHARDC_MUST_USE ShardcStatus onednn_multiply(Primitives **primitives, const Gemm *product);
void onednn_release(Primitives *primitives);
