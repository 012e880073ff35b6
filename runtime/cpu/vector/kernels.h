// What the vectorised kernels share. Each instruction set's copy of a function has its own name.
#pragma once

#include "runtime/core/combine.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/product.h"
#include "runtime/cpu/vector/vector.h"

#define read_floats OF_VARIANT(read_floats)
#define write_floats OF_VARIANT(write_floats)
#define copy_view OF_VARIANT(copy_view)
#define multiply OF_VARIANT(multiply)
#define multiply_fastest OF_VARIANT(multiply_fastest)
#define pack_weights OF_VARIANT(pack_weights)

// ---- Kernels compute in f32. A row of another type passes through `spare`.

const float *read_floats(Buffer buffer, int64_t at, int64_t count, float *spare);

// Where to compute a row that write_floats then stores.
static inline float *floats_for(Buffer buffer, int64_t at, float *spare) {
  return buffer.type == SHARDC_F32 ? (float *)buffer.data + at : spare;
}

void write_floats(Buffer buffer, int64_t at, int64_t count, const float *floats);

// The floats of scratch that rows of this length need, if the buffer is not f32.
static inline int64_t spare_floats(Buffer buffer, int64_t length) {
  return buffer.type == SHARDC_F32 ? 0 : round_up(length, LANES);
}

// Copies a matrix to f32 rows that lie `stride` apart.
void copy_view(float *target, int64_t stride, MatrixView source, int64_t rows, int64_t columns);

// ---- Matrix products

enum {
  // With 6 rows, their sums fill three quarters of the registers.
  PANEL_VECTORS = LANES == 16 ? 4 : 2,
  PANEL = PANEL_VECTORS * LANES, // the columns of b that are multiplied at a time
  PRODUCT_SCRATCH = 256 << 10,   // floats
};

void multiply(const Gemm *product, float *scratch);
// The same, or oneDNN's product where that is faster. The worker has PRODUCT_SCRATCH floats.
SHARDC_MUST_USE ShardcStatus multiply_fastest(const Gemm *product, Worker *worker);
// Rearranges b[k, n] into panels of columns, each row-major. The last may be narrower.
void pack_weights(void *target, MatrixView b, int64_t k, int64_t n);

// The product of f64 matrices. `addend` and `c` stand for the f32 ones of `p`.
void OF_VARIANT(multiply_doubles)(const Gemm *p, MatrixView addend, double *c);
