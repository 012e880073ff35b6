// Softmax and log-softmax, forward and backward, whole or in two phases.
#include "runtime/ops/softmax.h"
#include "runtime/cpu/vector/kernels.h"

enum { COLUMNS = 16 }; // along an outer dimension, this many columns are turned into rows at once

static void scale_row(float *y, const float *x, int64_t length, float factor) {
  EACH_VECTOR(length, store(y + at, load(x + at, lanes) * factor, lanes));
}

static void forward_row(const SoftmaxStep *step, const float *x, float *y, float *stats) {
  int64_t length = step->length;
  float max = step->phase == SOFTMAX_FINISH ? stats[0] : row_max(x, length), shift = exp_shift(max);
  if (step->phase == SOFTMAX_WHOLE && !step->log && max < INFINITY) {
    scale_row(y, y, length, 1 / sum_exponentials(x, length, shift, y));
    return;
  }
  float sum = step->phase == SOFTMAX_FINISH ? stats[1] : sum_exponentials(x, length, shift, NULL);
  if (step->phase == SOFTMAX_STATS) {
    stats[0] = max;
    stats[1] = sum;
    return;
  }
  if (max == INFINITY) {
    shift = max;
    sum = step->keeps_infinity ? sum : NAN;
  }
  if (step->log) {
    float log_sum = logf(sum);
    EACH_VECTOR(length, store(y + at, load(x + at, lanes) - shift - log_sum, lanes));
  } else {
    float factor = 1 / sum;
    EACH_VECTOR(length, store(y + at, exponential(load(x + at, lanes) - shift) * factor, lanes));
  }
}

static void backward_row(const SoftmaxStep *step, const float *y, const float *dy, float *dx,
                         float *stats) {
  int64_t length = step->length;
  float sum = step->phase == SOFTMAX_FINISH ? *stats
              : step->log ? ROW_SUM(length, load(dy + at, lanes))
                          : ROW_SUM(length, load(y + at, lanes) * load(dy + at, lanes));
  if (step->phase == SOFTMAX_STATS)
    *stats = sum;
  else if (step->log)
    EACH_VECTOR(
        length,
        store(dx + at, load(dy + at, lanes) - exponential(load(y + at, lanes)) * sum, lanes));
  else
    EACH_VECTOR(length, store(dx + at, load(y + at, lanes) * (load(dy + at, lanes) - sum), lanes));
}

// `grad` is NULL in the forward direction.
static void compute_row(const SoftmaxStep *step, int64_t row, const float *input, const float *grad,
                        float *result) {
  float *stats = step->stats ? step->stats + row * (grad ? 1 : 2) : NULL;
  if (grad)
    backward_row(step, input, grad, result, stats);
  else
    forward_row(step, input, result, stats);
}

static ShardcStatus compute_rows(const void *context, Span rows, Worker *worker) {
  const SoftmaxStep *step = context;
  int64_t length = step->length;
  float *spare = worker->scratch.data, *second = spare + spare_floats(step->input, length);
  EACH_ITEM (row, rows) {
    int64_t at = row * length;
    float *result = step->result.data ? floats_for(step->result, at, spare) : NULL;
    compute_row(step, row, read_floats(step->input, at, length, spare),
                step->grad.data ? read_floats(step->grad, at, length, second) : NULL, result);
    if (result)
      write_floats(step->result, at, length, result);
  }
  return NULL;
}

static MatrixView columns_at(const SoftmaxStep *step, Buffer buffer, int64_t at) {
  return (MatrixView){element_at(buffer.data, buffer.type, at), buffer.type, 1, step->inner};
}

static ShardcStatus compute_columns(const void *context, Span items, Worker *worker) {
  const SoftmaxStep *step = context;
  int64_t length = step->length, groups = divide_up(step->inner, COLUMNS);
  float *rows = worker->scratch.data, *second = rows + COLUMNS * length;
  EACH_ITEM (item, items) {
    int64_t outer = item / groups, first = item % groups * COLUMNS;
    int64_t count = smaller(COLUMNS, step->inner - first),
            at = outer * length * step->inner + first;
    copy_view(rows, length, columns_at(step, step->input, at), count, length);
    if (step->grad.data)
      copy_view(second, length, columns_at(step, step->grad, at), count, length);
    for (int64_t i = 0; i < count; i++)
      compute_row(step, outer * step->inner + first + i, rows + i * length,
                  step->grad.data ? second + i * length : NULL, rows + i * length);
    if (!step->result.data)
      continue;
    copy_view(second, count, (MatrixView){rows, SHARDC_F32, 1, length}, length, count);
    for (int64_t i = 0; i < length; i++)
      write_floats(step->result, at + i * step->inner, count, second + i * count);
  }
  return NULL;
}

static ShardcStatus run_softmax(ShardcRank *rank, const SoftmaxStep *step) {
  int64_t work = 4 * step->outer * step->length * step->inner;
  if (step->inner == 1)
    return run_job(rank, (Job){compute_rows, step, step->outer, work,
                               2 * spare_floats(step->input, step->length)});
  return run_job(rank, (Job){compute_columns, step, step->outer * divide_up(step->inner, COLUMNS),
                             work, 2 * COLUMNS * step->length});
}

REGISTER_KERNEL(softmax, SoftmaxStep, run_softmax);
