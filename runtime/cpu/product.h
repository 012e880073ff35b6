// One matrix product on one thread.
#pragma once

#include "runtime/core/elements.h"

// Element (row, column) is at row * row_stride + column * column_stride. One stride is 1.
typedef struct {
  const void *data;
  DType type;
  int64_t row_stride, column_stride;
} MatrixView;

static inline MatrixView view_from(MatrixView view, int64_t row, int64_t column) {
  view.data = element_at(view.data, view.type, row * view.row_stride + column * view.column_stride);
  return view;
}

static inline MatrixView view_transposed(MatrixView view) {
  return (MatrixView){view.data, view.type, view.column_stride, view.row_stride};
}

// c[m, n] = a[m, k] b[k, n] + addend, summed in f32. No size is 0.
typedef struct {
  int64_t m, n, k;
  MatrixView a, b;
  float *c;
  int64_t c_stride;
  const float *addend;   // optional, and may be c
  int64_t addend_stride; // 0 for a bias
  bool packed;           // b lies as pack_weights left it, and its strides mean nothing
} Gemm;
