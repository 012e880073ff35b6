// The products that oneDNN is not fast at: packed weights, weights of 16 bits, a few rows against
// a large matrix, and the small blocks of attention.
//
// A tile of c, up to 6 rows by one panel of columns, is summed in registers over a block of k.
#include "runtime/cpu/vector/kernels.h"

enum {
  TILE_ROWS = 6,
  WIDE_VECTORS = 8, // a single row takes several panels, to keep as many loads in flight
  WIDE = WIDE_VECTORS * LANES,
  DEPTH_BLOCK = 256,
  ROW_BLOCK = 44 * TILE_ROWS,
  A_STRIDE = DEPTH_BLOCK + 16, // not a power of two, which would crowd a few cache sets
  A_FLOATS = (ROW_BLOCK + TILE_ROWS) * A_STRIDE,
  STREAMED_ROWS = 8, // of a row-major b that is read once; more would outrun the prefetcher
  DOT_ROWS = 3,
  DOT_COLUMNS = 4,
  LINE = 64,
};
_Static_assert(A_FLOATS + DEPTH_BLOCK * PANEL <= PRODUCT_SCRATCH, "the scratch is too small");

typedef struct {
  int64_t depth, columns;
  View a; // f32
  const void *b;
  int64_t b_stride, panel_stride;
  float *c;
  const float *addend;
  int64_t c_stride, addend_stride;
} Tile;

static __attribute__((noinline)) void store_edge(const Tile *tile, int rows, const float *sums) {
  for (int row = 0; row < rows; row++)
    EACH_VECTOR(tile->columns, Floats sum = load(sums + row * PANEL + at, LANES);
                if (tile->addend) sum += load(tile->addend + row * tile->addend_stride + at, lanes);
                store(tile->c + row * tile->c_stride + at, sum, lanes));
}

INLINE void multiply_tile(int rows, int vectors, DType type, const Tile *tile) {
  Floats sums[TILE_ROWS][WIDE_VECTORS];
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < vectors; v++) {
      sums[row][v] = splat(0);
      if (v * LANES % 16 == 0 || v == vectors - 1)
        __builtin_prefetch(tile->c + row * tile->c_stride + v * LANES, 1);
    }
  const float *a = tile->a.data;
  const char *b = tile->b;
  int64_t a_row = tile->a.row_stride, a_step = tile->a.column_stride;
  int64_t b_step = tile->b_stride * dtype_bytes(type), panel = tile->panel_stride;
#pragma GCC unroll 2
  for (int64_t left = tile->depth; left; left--, a += a_step, b += b_step) {
    Floats weights[WIDE_VECTORS];
    UNROLLED (int v = 0; v < vectors; v++)
      weights[v] = load_as(type, b, v / PANEL_VECTORS * panel + v % PANEL_VECTORS * LANES, LANES);
    UNROLLED (int row = 0; row < rows; row++)
      UNROLLED (int v = 0; v < vectors; v++)
        sums[row][v] += a[row * a_row] * weights[v];
  }
  bool whole = vectors > PANEL_VECTORS || tile->columns == vectors * LANES;
  float edge[TILE_ROWS * PANEL], *c = whole ? tile->c : edge;
  const float *addend = whole ? tile->addend : NULL;
  int64_t c_stride = whole ? tile->c_stride : PANEL, addend_stride = tile->addend_stride;
  if (addend)
    UNROLLED (int row = 0; row < rows; row++)
      UNROLLED (int v = 0; v < vectors; v++)
        sums[row][v] += load(addend + row * addend_stride + v * LANES, LANES);
  UNROLLED (int row = 0; row < rows; row++)
    UNROLLED (int v = 0; v < vectors; v++)
      store(c + row * c_stride + v * LANES, sums[row][v], LANES);
  if (!whole)
    store_edge(tile, rows, edge);
}

INLINE void multiply_rows(int rows, int vectors, DType type, const Tile *tile) {
  switch (rows) {
  case 1:
    multiply_tile(1, vectors, type, tile);
    break;
  case 2:
    multiply_tile(2, vectors, type, tile);
    break;
  case 3:
    multiply_tile(3, vectors, type, tile);
    break;
  case 4:
    multiply_tile(4, vectors, type, tile);
    break;
  case 5:
    multiply_tile(5, vectors, type, tile);
    break;
  default:
    multiply_tile(TILE_ROWS, vectors, type, tile);
  }
}

INLINE void run_tile_as(DType type, int rows, const Tile *tile) {
  if (tile->columns > PANEL)
    multiply_tile(1, WIDE_VECTORS, type, tile);
  else if (type == SHARDC_F32 && tile->columns <= PANEL / 2)
    multiply_rows(rows, PANEL_VECTORS / 2, type, tile);
  else
    multiply_rows(rows, PANEL_VECTORS, type, tile);
}

static __attribute__((noinline)) void run_tile(DType type, int rows, const Tile *tile) {
  if (type == SHARDC_F32)
    run_tile_as(SHARDC_F32, rows, tile);
  else if (type == SHARDC_BF16)
    run_tile_as(SHARDC_BF16, rows, tile);
  else
    run_tile_as(SHARDC_F16, rows, tile);
}

// ---- Blocks

// The part of the product for some rows and a range of k, with a in f32.
typedef struct {
  Span rows, depth;
  View a;
  int64_t tile_stride; // from the a of one tile to that of the next
} Block;

static void take_a(const Product *p, Block *block, float *scratch) {
  View a = view_from(p->a, block->rows.start, block->depth.start);
  int64_t rows = block->rows.count, depth = block->depth.count;
  if (a.type == SHARDC_F32 && (rows <= FEW_ROWS || p->n <= 128)) {
    block->a = a;
    block->tile_stride = TILE_ROWS * a.row_stride;
    return;
  }
  copy_view(scratch, A_STRIDE, a, rows, depth);
  block->a = (View){scratch, SHARDC_F32, A_STRIDE, 1};
  block->tile_stride = TILE_ROWS * A_STRIDE;
}

static View panel_of(const Product *p, int64_t depth, int64_t column) {
  if (!p->packed)
    return view_from(p->b, depth, column);
  int64_t width = smaller(PANEL, p->n - column);
  return (View){element_at(p->b.data, p->b.type, column * p->k + depth * width), p->b.type, width,
                1};
}

// Fetches the `part`-th of `parts` of a panel into the second-level cache.
static void prefetch_panel(View panel, int64_t depth, int64_t part, int64_t parts) {
  bool by_rows = panel.column_stride == 1;
  int64_t size = dtype_bytes(panel.type), runs = by_rows ? depth : PANEL;
  int64_t bytes = (by_rows ? PANEL : depth) * size;
  int64_t stride = (by_rows ? panel.row_stride : panel.column_stride) * size;
  int64_t share = divide_up(runs, parts);
  for (int64_t run = part * share; run < smaller(runs, (part + 1) * share); run++)
    for (int64_t at = 0; at < bytes; at += LINE)
      __builtin_prefetch((const char *)panel.data + run * stride + at, 0, 2);
}

static void multiply_block(const Product *p, const Block *block, float *spare_panel) {
  bool streams = p->m <= FEW_ROWS, first = block->depth.start == 0;
  int64_t depth = block->depth.count, tiles = divide_up(block->rows.count, TILE_ROWS);
  for (int64_t column = 0, width; column < p->n; column += width) {
    View b = panel_of(p, block->depth.start, column);
    width = smaller(PANEL, p->n - column);
    bool in_place =
        width == PANEL && b.column_stride == 1 && (streams || (p->packed && b.type == SHARDC_F32));
    if (in_place && p->m == 1 && column + WIDE <= p->n)
      width = WIDE;
    if (!in_place) {
      if (width < PANEL)
        memset(spare_panel, 0, depth * PANEL * sizeof(float));
      copy_view(spare_panel, PANEL, b, depth, width);
      b = (View){spare_panel, SHARDC_F32, PANEL, 1};
    }
    Tile tile = {depth,
                 width,
                 block->a,
                 b.data,
                 b.row_stride,
                 p->packed ? PANEL * p->k : PANEL,
                 .c_stride = p->c_stride,
                 .addend_stride = first ? p->addend_stride : p->c_stride};
    bool prefetches = tiles > 8 && column + 2 * PANEL <= p->n;
    View next = prefetches ? panel_of(p, block->depth.start, column + PANEL) : b;
    for (int64_t i = 0; i < tiles; i++) {
      int64_t row = block->rows.start + i * TILE_ROWS;
      tile.a.data = (const float *)block->a.data + i * block->tile_stride;
      tile.c = p->c + row * p->c_stride + column;
      tile.addend = !first      ? tile.c
                    : p->addend ? p->addend + row * p->addend_stride + column
                                : NULL;
      if (prefetches)
        prefetch_panel(next, depth, i, tiles);
      run_tile(b.type, (int)smaller(TILE_ROWS, block->rows.count - i * TILE_ROWS), &tile);
    }
  }
}

static int64_t even_block(int64_t size, int64_t most, int64_t multiple) {
  return round_up(divide_up(size, divide_up(size, most)), multiple);
}

static void multiply_by_panels(const Product *p, float *scratch) {
  int64_t rows = even_block(p->m, ROW_BLOCK, TILE_ROWS), depth = even_block(p->k, DEPTH_BLOCK, 16);
  // With few rows, b is read in the order in which it lies.
  if (p->m <= FEW_ROWS && !p->packed && p->b.column_stride == 1 && p->n > 4 * WIDE)
    depth = STREAMED_ROWS;
  for (int64_t row = 0; row < p->m; row += rows)
    for (int64_t at = 0; at < p->k; at += depth) {
      Block block = {{row, smaller(rows, p->m - row)}, {at, smaller(depth, p->k - at)}};
      take_a(p, &block, scratch);
      multiply_block(p, &block, scratch + A_FLOATS);
    }
}

// ---- Few rows against a transposed b: each element of c is a dot product.

INLINE void dot_tile(int rows, DType type, const Product *p, int64_t row, int64_t column) {
  int columns = (int)smaller(DOT_COLUMNS, p->n - column);
  const float *a = (const float *)p->a.data + row * p->a.row_stride;
  const void *b[DOT_COLUMNS];
  Floats sums[DOT_ROWS][DOT_COLUMNS] = {0};
  UNROLLED (int j = 0; j < DOT_COLUMNS; j++)
    b[j] = element_at(p->b.data, type, (column + smaller(j, columns - 1)) * p->b.column_stride);
  EACH_VECTOR(
      p->k, UNROLLED (int j = 0; j < DOT_COLUMNS; j++) {
        Floats weights = load_as(type, b[j], at, lanes);
        UNROLLED (int i = 0; i < rows; i++)
          sums[i][j] += load(a + i * p->a.row_stride + at, lanes) * weights;
      });
  UNROLLED (int i = 0; i < rows; i++) {
    Floats dots = sum_lanes_of_four(sums[i]);
    if (p->addend)
      dots += load(p->addend + (row + i) * p->addend_stride + column, columns);
    store(p->c + (row + i) * p->c_stride + column, dots, columns);
  }
}

INLINE void dot_all(DType type, const Product *p) {
  for (int64_t column = 0; column < p->n; column += DOT_COLUMNS)
    for (int64_t row = 0; row < p->m; row += DOT_ROWS)
      if (p->m - row == 1)
        dot_tile(1, type, p, row, column);
      else if (p->m - row == 2)
        dot_tile(2, type, p, row, column);
      else
        dot_tile(DOT_ROWS, type, p, row, column);
}

static void multiply_by_dots(Product p, float *scratch) {
  if (p.a.type != SHARDC_F32 || p.a.column_stride != 1) {
    copy_view(scratch, p.k, p.a, p.m, p.k);
    p.a = (View){scratch, SHARDC_F32, p.k, 1};
  }
  if (p.b.type == SHARDC_F32)
    dot_all(SHARDC_F32, &p);
  else if (p.b.type == SHARDC_BF16)
    dot_all(SHARDC_BF16, &p);
  else
    dot_all(SHARDC_F16, &p);
}

void multiply(const Product *p, float *scratch) {
  // Long dot products beat transposing b for more rows than short ones do.
  int64_t most_rows = p->k >= DEPTH_BLOCK ? 4 * FEW_ROWS : FEW_ROWS;
  bool a_fits =
      p->m * p->k <= PRODUCT_SCRATCH || (p->a.type == SHARDC_F32 && p->a.column_stride == 1);
  if (!p->packed && p->b.row_stride == 1 && p->m <= most_rows && a_fits)
    multiply_by_dots(*p, scratch);
  else
    multiply_by_panels(p, scratch);
}

// ---- Packing

void pack_weights(void *target, View b, int64_t k, int64_t n) {
  float block[DEPTH_BLOCK / 4 * PANEL];
  for (int64_t at = 0; at < k; at += DEPTH_BLOCK / 4)
    for (int64_t column = 0; column < n; column += PANEL) {
      int64_t depth = smaller(DEPTH_BLOCK / 4, k - at), width = smaller(PANEL, n - column);
      Buffer panel = {element_at(target, b.type, column * k + at * width), b.type};
      float *floats = floats_for(panel, 0, block);
      copy_view(floats, width, view_from(b, at, column), depth, width);
      write_floats(panel, 0, depth * width, floats);
    }
}
