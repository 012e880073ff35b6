// Splits a matmul step into blocks for the pool, and chooses the code that multiplies them.
#include "runtime/ops/matmul.h"
#include "runtime/cpu/onednn.h"
#include "runtime/cpu/vector/kernels.h"

#include <stdlib.h>

enum {
  NARROW_ROWS = 264, // a result of 16 bits is summed in f32 blocks of this size
  NARROW_COLUMNS = 1024,
  ONEDNN_MIN_ROWS = 25, // below these, a call into oneDNN costs more than it saves
  ONEDNN_MIN_WORK = 1 << 20,
};

typedef struct {
  const MatmulStep *step;
  Addend addend_kind;
  Buffer addend;
  bool packed;
  int64_t rows, columns; // of a block
  int64_t row_blocks, column_blocks;
} Blocks;

static MatrixView view_of(Buffer buffer, Matrix matrix, int64_t offset) {
  MatrixView view = {element_at(buffer.data, buffer.type, offset), buffer.type, matrix.stride, 1};
  return matrix.transposed ? view_transposed(view) : view;
}

ShardcStatus multiply_fastest(const Gemm *p, Worker *worker) {
  if (!p->packed && p->m >= ONEDNN_MIN_ROWS && smaller(p->n, p->k) > 1 &&
      p->m * p->n * p->k >= ONEDNN_MIN_WORK && onednn_takes(p->a.type, p->b.type))
    return onednn_multiply(&worker->primitives, p);
  multiply(p, worker->scratch.data);
  return NULL;
}

static ShardcStatus multiply_block(const Blocks *blocks, MatmulBatch offsets, int64_t row,
                                   int64_t column, Worker *worker) {
  const MatmulStep *step = blocks->step;
  const Matmul *shape = &step->shape;
  Gemm p = {.m = smaller(blocks->rows, shape->m - row),
            .n = smaller(blocks->columns, shape->n - column),
            .k = shape->k,
            .a = view_from(view_of(step->a, shape->a, offsets.a), row, 0),
            .b = view_from(view_of(step->b, shape->b, offsets.b), 0, column),
            .packed = blocks->packed};
  if (p.packed)
    p.b.data = element_at(step->b.data, step->b.type, column * shape->k);
  int64_t corner = offsets.c + row * shape->c.stride + column;
  MatrixView addend = {0};
  if (blocks->addend_kind == ADDEND_BIAS)
    addend = view_of(blocks->addend, (Matrix){false, 0}, column);
  else if (blocks->addend_kind == ADDEND_FULL)
    addend = view_of(blocks->addend, shape->c, corner);

  if (step->c.type == SHARDC_F64) {
    p.c_stride = shape->c.stride;
    OF_VARIANT(multiply_doubles)(&p, addend, (double *)step->c.data + corner);
    return NULL;
  }
  bool narrows = step->c.type != SHARDC_F32;
  p.c = floats_for(step->c, corner, (float *)worker->scratch.data + PRODUCT_SCRATCH);
  p.c_stride = narrows ? p.n : shape->c.stride;
  if (addend.data && addend.type != SHARDC_F32) {
    copy_view(p.c, p.c_stride, addend, p.m, p.n);
    addend = (MatrixView){p.c, SHARDC_F32, p.c_stride, 1};
  }
  p.addend = addend.data;
  p.addend_stride = addend.row_stride;
  TRY(multiply_fastest(&p, worker));
  for (int64_t i = 0; narrows && i < p.m; i++)
    write_floats(step->c, corner + i * shape->c.stride, p.n, p.c + i * p.c_stride);
  return NULL;
}

static ShardcStatus multiply_blocks(const void *context, Span items, Worker *worker) {
  const Blocks *blocks = context;
  EACH_ITEM (i, items) {
    int64_t column = i % blocks->column_blocks,
            row = i / blocks->column_blocks % blocks->row_blocks;
    int64_t batch = i / blocks->column_blocks / blocks->row_blocks;
    TRY(multiply_block(blocks, matmul_batch_offsets(&blocks->step->shape, batch),
                       row * blocks->rows, column * blocks->columns, worker));
  }
  return NULL;
}

// Each prime factor of `parts` splits the longer side, so that the blocks come out even.
static void split_into_blocks(Blocks *blocks, int parts) {
  const MatmulStep *step = blocks->step;
  int64_t m = step->shape.m, n = step->shape.n, row_blocks = 1, column_blocks = 1;
  for (int factor = 2; parts > 1; factor++)
    for (; parts % factor == 0; parts /= factor)
      *(m / row_blocks > n / column_blocks ? &row_blocks : &column_blocks) *= factor;
  if (step->c.type != SHARDC_F32) {
    row_blocks *= divide_up(divide_up(m, row_blocks), NARROW_ROWS);
    column_blocks *= divide_up(divide_up(n, column_blocks), NARROW_COLUMNS);
  }
  blocks->rows = divide_up(m, row_blocks);
  blocks->columns = smaller(n, round_up(divide_up(n, column_blocks), PANEL));
  blocks->row_blocks = divide_up(m, blocks->rows);
  blocks->column_blocks = divide_up(n, blocks->columns);
}

static ShardcStatus run_matmul(ShardcRank *rank, const MatmulStep *step) {
  const Matmul *shape = &step->shape;
  const WorkerPool *pool = rank->device;
  Blocks blocks = {step, step->addend_kind, step->addend,
                   .packed = step->b_parameter >= 0 && pool->packed[step->b_parameter]};
  int64_t batches = matmul_batch_count(shape), elements = batches * shape->m * shape->n;
  if (step->addend_kind == ADDEND_BIAS && step->bias_length != shape->n) {
    for (int64_t at = 0; at < elements; at += step->bias_length)
      elements_convert(element_at(step->c.data, step->c.type, at), step->c.type, step->addend.data,
                       step->addend.type, step->bias_length);
    blocks.addend_kind = ADDEND_FULL;
    blocks.addend = step->c;
  }
  int64_t work = batches * shape->n * (shape->k + shape->m) + elements / LANES * shape->k;
  int threads = threads_for(rank, work);
  int parts = batches % threads && batches < 4 * threads ? threads : 1;
  while (work / larger(batches * parts, 1) > MOST_WORK_PER_CHUNK)
    parts *= 2;
  split_into_blocks(&blocks, parts);
  int64_t scratch = PRODUCT_SCRATCH + spare_floats(step->c, blocks.rows * blocks.columns);
  return run_job(rank, (Job){multiply_blocks, &blocks,
                             batches * blocks.row_blocks * blocks.column_blocks, work, scratch});
}

static ShardcStatus run_pack(ShardcRank *rank, const MatmulStep *use) {
  if (!dtype_has_kernels(use->b.type))
    return NULL;
  if (use->b.type == SHARDC_BF16 && onednn_takes(use->a.type, use->b.type))
    return NULL; // the machine has instructions for bf16, which only oneDNN uses
  int64_t bytes = use->shape.k * use->shape.n * dtype_bytes(use->b.type);
  void *copy = malloc(bytes);
  if (!copy)
    return status_no_memory();
  memcpy(copy, use->b.data, bytes);
  pack_weights(use->b.data, view_of((Buffer){copy, use->b.type}, use->shape.b, 0), use->shape.k,
               use->shape.n);
  free(copy);
  ((WorkerPool *)rank->device)->packed[use->b_parameter] = true;
  return NULL;
}

REGISTER_KERNEL(matmul, MatmulStep, run_matmul);
REGISTER_KERNEL(matmul_pack, MatmulStep, run_pack);
