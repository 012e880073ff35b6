// Grouped products. The rows are listed group by group, and a block of one group's rows is copied
// together and multiplied as in a plain matmul. So only the weights of groups with rows are read.
#include "runtime/ops/grouped.h"
#include "runtime/cpu/vector/kernels.h"

enum {
  BLOCK_ROWS = 384, // of the result, which is summed in f32 blocks of this size
  BLOCK_COLUMNS = 1024,
  OUTER_DEPTH = 256,     // the rows of a group that an outer product copies at a time
  BLOCKS_PER_THREAD = 4, // groups differ in size, so fewer blocks would leave threads idle
};

// Rows of the result that one matrix gives.
typedef struct {
  int64_t group;
  Span rows; // for the matmul, places in `order`
} RowBlock;

typedef struct {
  const GroupedStep *step;
  // Group g has the rows order[starts[g]] to order[starts[g + 1] - 1]. Those of no group follow.
  int64_t *starts, *order;
  RowBlock *blocks;
  int64_t block_count, most_rows; // of any block
  int64_t columns, column_blocks;
  bool packed;
} GroupedJob;

static int64_t local_group(const GroupedStep *step, int64_t row) {
  uint64_t group =
      (uint64_t)integer_at(step->groups.data, step->groups.type, row) - (uint64_t)step->first_group;
  return group < (uint64_t)step->group_count ? (int64_t)group : step->group_count;
}

// A counting sort. It also makes room for `most_blocks`.
static ShardcStatus list_rows(ShardcRank *rank, GroupedJob *job, int64_t most_blocks) {
  const GroupedStep *step = job->step;
  Scratch *shared = &((WorkerPool *)rank->device)->shared;
  int64_t bounds = step->group_count + 3;
  TRY(scratch_reserve(shared, (bounds + step->rows) * (int64_t)sizeof(int64_t) +
                                  most_blocks * (int64_t)sizeof(RowBlock)));
  int64_t *starts = job->starts = memset(shared->data, 0, bounds * sizeof(int64_t));
  job->order = starts + bounds;
  job->blocks = (RowBlock *)(job->order + step->rows);
  for (int64_t row = 0; row < step->rows; row++)
    starts[local_group(step, row) + 2]++;
  for (int64_t i = 2; i < bounds; i++)
    starts[i] += starts[i - 1];
  for (int64_t row = 0; row < step->rows; row++)
    job->order[starts[local_group(step, row) + 1]++] = row;
  return NULL;
}

static Span rows_of(const GroupedJob *job, int64_t group) {
  return (Span){job->starts[group], job->starts[group + 1] - job->starts[group]};
}

static void add_blocks(GroupedJob *job, int64_t group, Span rows) {
  int64_t each = divide_up(rows.count, larger(divide_up(rows.count, BLOCK_ROWS), 1));
  for (int64_t at = 0; at < rows.count; at += each)
    job->blocks[job->block_count++] =
        (RowBlock){group, {rows.start + at, smaller(each, rows.count - at)}};
  job->most_rows = larger(job->most_rows, each);
}

static void split_columns(const ShardcRank *rank, GroupedJob *job, int64_t work) {
  int threads = threads_for(rank, work);
  int64_t n = job->step->n, wanted = threads > 1 ? BLOCKS_PER_THREAD * threads : 1;
  int64_t parts =
      larger(divide_up(n, BLOCK_COLUMNS), divide_up(wanted, larger(job->block_count, 1)));
  job->columns = smaller(n, round_up(divide_up(n, parts), PANEL));
  job->column_blocks = divide_up(n, job->columns);
}

static Span columns_of(const GroupedJob *job, int64_t item) {
  int64_t start = item % job->column_blocks * job->columns;
  return (Span){start, smaller(job->columns, job->step->n - start)};
}

static bool are_adjacent(const int64_t *rows, int64_t count) {
  return rows[count - 1] - rows[0] == count - 1;
}

// Some columns of the listed rows as one matrix, which is copied to `spare` if they lie apart.
static MatrixView gather_rows(Buffer source, int64_t width, const int64_t *rows, int64_t count,
                              Span columns, void *spare) {
  MatrixView all = {source.data, source.type, width, 1};
  if (are_adjacent(rows, count))
    return view_from(all, rows[0], columns.start);
  int64_t stride = columns.count + LANES; // keeps the rows out of each other's cache sets
  for (int64_t i = 0; i < count; i++)
    memcpy(element_at(spare, source.type, i * stride), view_from(all, rows[i], columns.start).data,
           columns.count * dtype_bytes(source.type));
  return (MatrixView){spare, source.type, stride, 1};
}

// ---- The matmul

static MatrixView weights_of(const GroupedJob *job, int64_t group, int64_t column) {
  const GroupedStep *step = job->step;
  MatrixView all = {element_at(step->rhs.data, step->rhs.type, group * step->k * step->n),
                    step->rhs.type, step->n, 1};
  if (step->is_transposed || job->packed) // either way, whole columns come before this one
    all = (MatrixView){all.data, all.type, 1, step->k};
  return view_from(all, 0, column);
}

static ShardcStatus multiply_row_blocks(const void *context, Span items, Worker *worker) {
  const GroupedJob *job = context;
  const GroupedStep *step = job->step;
  float *sums = (float *)worker->scratch.data + PRODUCT_SCRATCH;
  EACH_ITEM (item, items) {
    const RowBlock *block = &job->blocks[item / job->column_blocks];
    const int64_t *rows = job->order + block->rows.start;
    Span columns = columns_of(job, item);
    Gemm p = {block->rows.count,         columns.count,        step->k, .c = sums,
              .c_stride = columns.count, .packed = job->packed};
    if (block->group == step->group_count) {
      memset(sums, 0, p.n * sizeof(float));
      p.c_stride = 0;
    } else {
      p.a = gather_rows(step->lhs, step->k, rows, p.m, (Span){0, step->k},
                        sums + job->most_rows * job->columns);
      p.b = weights_of(job, block->group, columns.start);
      TRY(multiply_fastest(&p, worker));
    }
    for (int64_t i = 0; i < p.m; i++)
      write_floats(step->result, rows[i] * step->n + columns.start, p.n, sums + i * p.c_stride);
  }
  return NULL;
}

static ShardcStatus run_grouped_matmul(ShardcRank *rank, const GroupedStep *step) {
  const WorkerPool *pool = rank->device;
  GroupedJob job = {step, .packed = step->rhs_parameter >= 0 && pool->packed[step->rhs_parameter]};
  TRY(list_rows(rank, &job, step->group_count + 1 + step->rows / BLOCK_ROWS));
  for (int64_t group = 0; group < step->group_count + !step->is_interior; group++)
    add_blocks(&job, group, rows_of(&job, group));
  int64_t work = (job.block_count + job.starts[step->group_count] / LANES) * step->k * step->n +
                 step->rows * step->n;
  split_columns(rank, &job, work);
  int64_t scratch = PRODUCT_SCRATCH + job.most_rows * (job.columns + step->k + LANES);
  return run_job(
      rank, (Job){multiply_row_blocks, &job, job.block_count * job.column_blocks, work, scratch});
}

// ---- The outer product

static ShardcStatus sum_outer_blocks(const void *context, Span items, Worker *worker) {
  const GroupedJob *job = context;
  const GroupedStep *step = job->step;
  float *sums = (float *)worker->scratch.data + PRODUCT_SCRATCH;
  float *lhs_spare = sums + job->most_rows * job->columns;
  float *rhs_spare = lhs_spare + OUTER_DEPTH * (job->most_rows + LANES);
  EACH_ITEM (item, items) {
    const RowBlock *block = &job->blocks[item / job->column_blocks];
    Span members = rows_of(job, block->group), columns = columns_of(job, item);
    int64_t corner = (block->group * step->k + block->rows.start) * step->n + columns.start;
    Gemm p = {block->rows.count, columns.count, .c = floats_for(step->result, corner, sums)};
    p.addend_stride = p.c_stride = p.c == sums ? p.n : step->n;
    for (int64_t i = 0; !members.count && i < p.m; i++)
      memset(p.c + i * p.c_stride, 0, p.n * sizeof(float));
    for (int64_t at = 0; at < members.count; at += OUTER_DEPTH) {
      const int64_t *rows = job->order + members.start + at;
      p.k = smaller(OUTER_DEPTH, members.count - at);
      p.a = view_transposed(gather_rows(step->lhs, step->k, rows, p.k, block->rows, lhs_spare));
      p.b = gather_rows(step->rhs, step->n, rows, p.k, columns, rhs_spare);
      p.addend = at ? p.c : NULL;
      TRY(multiply_fastest(&p, worker));
    }
    for (int64_t i = 0; i < p.m; i++)
      write_floats(step->result, corner + i * step->n, p.n, p.c + i * p.c_stride);
  }
  return NULL;
}

static ShardcStatus run_grouped_outer(ShardcRank *rank, const GroupedStep *step) {
  GroupedJob job = {step};
  TRY(list_rows(rank, &job, step->group_count * divide_up(step->k, BLOCK_ROWS)));
  for (int64_t group = 0; group < step->group_count; group++)
    add_blocks(&job, group, (Span){0, step->k});
  int64_t work = (step->group_count + job.starts[step->group_count] / LANES) * step->k * step->n;
  split_columns(rank, &job, work);
  int64_t scratch = PRODUCT_SCRATCH + job.most_rows * job.columns +
                    OUTER_DEPTH * (job.most_rows + job.columns + 2 * LANES);
  return run_job(rank,
                 (Job){sum_outer_blocks, &job, job.block_count * job.column_blocks, work, scratch});
}

REGISTER_KERNEL(grouped_matmul, GroupedStep, run_grouped_matmul);
REGISTER_KERNEL(grouped_outer, GroupedStep, run_grouped_outer);
