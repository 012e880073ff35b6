// The matrix product in f64, which oneDNN lacks. A tile of c stays in registers, while a panel of b
// that fits the first cache is multiplied by rows of a.
#include "runtime/cpu/vector/kernels.h"

enum { WIDTH = LANES / 2, TILE_ROWS = 6, TILE_COLUMNS = 2 * WIDTH, DEPTH = 256, BLOCK_ROWS = 120 };

typedef double Doubles __attribute__((vector_size(8 * WIDTH)));

// The panel is padded with zeros.
static void pack_panel(double panel[][TILE_COLUMNS], MatrixView b, int64_t depth, int64_t columns) {
  const double *source = b.data;
  for (int64_t k = 0; k < depth; k++)
    for (int64_t j = 0; j < TILE_COLUMNS; j++)
      panel[k][j] = j < columns ? source[k * b.row_stride + j * b.column_stride] : 0;
}

// Adds to `rows` by `columns` elements of c. A short tile repeats its last row.
static void add_tile(double *c, int64_t c_stride, MatrixView a, double panel[][TILE_COLUMNS],
                     int64_t depth, int64_t rows, int64_t columns) {
  const double *row[TILE_ROWS];
  Doubles sums[TILE_ROWS][2] = {0};
  UNROLLED (int i = 0; i < TILE_ROWS; i++)
    row[i] = (const double *)a.data + smaller(i, rows - 1) * a.row_stride;
  for (int64_t k = 0; k < depth; k++) {
    Doubles left, right;
    memcpy(&left, panel[k], sizeof left);
    memcpy(&right, panel[k] + WIDTH, sizeof right);
    UNROLLED (int i = 0; i < TILE_ROWS; i++) {
      sums[i][0] += left * row[i][k * a.column_stride];
      sums[i][1] += right * row[i][k * a.column_stride];
    }
  }
  double tile[TILE_ROWS][TILE_COLUMNS];
  memcpy(tile, sums, sizeof tile);
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++)
      c[i * c_stride + j] += tile[i][j];
}

void OF_VARIANT(multiply_doubles)(const Gemm *p, MatrixView addend, double *c) {
  const double *start = addend.data;
  for (int64_t i = 0; i < p->m; i++)
    for (int64_t j = 0; j < p->n; j++)
      c[i * p->c_stride + j] = start ? start[i * addend.row_stride + j] : 0;
  _Alignas(64) double panel[DEPTH][TILE_COLUMNS];
  for (int64_t k = 0; k < p->k; k += DEPTH)
    for (int64_t block = 0; block < p->m; block += BLOCK_ROWS)
      for (int64_t j = 0; j < p->n; j += TILE_COLUMNS) {
        int64_t depth = smaller(DEPTH, p->k - k), columns = smaller(TILE_COLUMNS, p->n - j);
        pack_panel(panel, view_from(p->b, k, j), depth, columns);
        for (int64_t i = block; i < smaller(block + BLOCK_ROWS, p->m); i += TILE_ROWS)
          add_tile(c + i * p->c_stride + j, p->c_stride, view_from(p->a, i, k), panel, depth,
                   smaller(TILE_ROWS, p->m - i), columns);
      }
}
