// Rows and matrices of any float type, to and from f32.
#include "runtime/cpu/vector/kernels.h"

INLINE void copy_rows(DType type, float *target, int64_t stride, MatrixView source, int64_t rows,
                      int64_t columns) {
  for (int64_t row = 0; row < rows; row++)
    EACH_VECTOR(columns,
                store(target + row * stride + at,
                      load_as(type, source.data, row * source.row_stride + at, lanes), lanes));
}

INLINE void transpose_square(DType type, float *target, int64_t stride, MatrixView source) {
  Floats square[LANES];
  UNROLLED (int i = 0; i < LANES; i++)
    square[i] = load_as(type, source.data, i * source.column_stride, LANES);
  transpose(square);
  UNROLLED (int i = 0; i < LANES; i++)
    store(target + i * stride, square[i], LANES);
}

static __attribute__((noinline)) void
transpose_edge(float *target, int64_t stride, MatrixView source, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++)
    for (int64_t column = 0; column < columns; column++)
      target[row * stride + column] =
          float_at(source.data, source.type, row + column * source.column_stride);
}

INLINE void copy_columns(DType type, float *target, int64_t stride, MatrixView source, int64_t rows,
                         int64_t columns) {
  source.type = type;
  for (int64_t column = 0; column < columns; column += LANES)
    for (int64_t row = 0; row < rows; row += LANES) {
      float *corner = target + row * stride + column;
      MatrixView square = view_from(source, row, column);
      if (row + LANES <= rows && column + LANES <= columns)
        transpose_square(type, corner, stride, square);
      else
        transpose_edge(corner, stride, square, smaller(LANES, rows - row),
                       smaller(LANES, columns - column));
    }
}

INLINE void copy_as(DType type, float *target, int64_t stride, MatrixView source, int64_t rows,
                    int64_t columns) {
  if (source.column_stride == 1)
    copy_rows(type, target, stride, source, rows, columns);
  else
    copy_columns(type, target, stride, source, rows, columns);
}

void copy_view(float *target, int64_t stride, MatrixView source, int64_t rows, int64_t columns) {
  if (source.type == SHARDC_F32)
    copy_as(SHARDC_F32, target, stride, source, rows, columns);
  else if (source.type == SHARDC_BF16)
    copy_as(SHARDC_BF16, target, stride, source, rows, columns);
  else
    copy_as(SHARDC_F16, target, stride, source, rows, columns);
}

const float *read_floats(Buffer buffer, int64_t at, int64_t count, float *spare) {
  if (buffer.type == SHARDC_F32)
    return (const float *)buffer.data + at;
  copy_view(spare, 0, (MatrixView){element_at(buffer.data, buffer.type, at), buffer.type, 0, 1}, 1,
            count);
  return spare;
}

void write_floats(Buffer buffer, int64_t at, int64_t count, const float *floats) {
  void *target = element_at(buffer.data, buffer.type, at);
  if (target != floats)
    floats_narrow(target, buffer.type, floats, count);
}
