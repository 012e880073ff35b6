#include "runtime/ops/norm.h"
#include "runtime/cpu/vector/kernels.h"

static float mean_of(const float *x, int64_t length) {
  return length ? ROW_SUM(length, load(x + at, lanes)) / (float)length : 0;
}

static float squared_deviations(const float *x, int64_t length, float mean) {
  return ROW_SUM(length, (load(x + at, lanes) - mean) * (load(x + at, lanes) - mean));
}

static ShardcStatus normalize_rows(const void *context, Span rows, Worker *worker) {
  const NormStep *step = context;
  int64_t length = step->length;
  float *spare = worker->scratch.data;
  const float *gain = step->gain.data ? read_floats(step->gain, 0, length, spare + length) : NULL;
  const float *bias =
      step->bias.data ? read_floats(step->bias, 0, length, spare + 2 * length) : NULL;
  EACH_ITEM (row, rows) {
    const float *x = read_floats(step->input, row * length, length, spare);
    float *y = floats_for(step->result, row * length, spare);
    float mean = step->rms ? 0 : mean_of(x, length);
    float factor = 1 / sqrtf(squared_deviations(x, length, mean) / (float)length + step->epsilon);
    EACH_VECTOR(length, Floats value = (load(x + at, lanes) - mean) * factor;
                value = gain ? value * load(gain + at, lanes) : value;
                store(y + at, bias ? value + load(bias + at, lanes) : value, lanes));
    write_floats(step->result, row * length, length, y);
  }
  return NULL;
}

static ShardcStatus measure_rows(const void *context, Span rows, Worker *worker) {
  const NormStep *step = context;
  EACH_ITEM (row, rows) {
    const float *x =
        read_floats(step->input, row * step->length, step->length, worker->scratch.data);
    float *moments = (float *)step->result.data + 3 * row;
    moments[0] = (float)step->length;
    moments[1] = mean_of(x, step->length);
    moments[2] = squared_deviations(x, step->length, moments[1]);
  }
  return NULL;
}

static ShardcStatus run_layer_norm(ShardcRank *rank, const NormStep *step) {
  return run_job(rank, (Job){normalize_rows, step, step->rows, 3 * step->rows * step->length,
                             3 * step->length});
}

static ShardcStatus run_moments(ShardcRank *rank, const NormStep *step) {
  return run_job(rank, (Job){measure_rows, step, step->rows, 2 * step->rows * step->length,
                             spare_floats(step->input, step->length)});
}

REGISTER_KERNEL(layer_norm, NormStep, run_layer_norm);
REGISTER_KERNEL(moments, NormStep, run_moments);
