// Cross-entropy on a rank's part of the vocabulary.
#include "runtime/cpu/indices.h"
#include "runtime/cpu/vector/kernels.h"

static int64_t target_of(const LossStep *step, int64_t row) {
  return integer_at(step->targets.data, step->targets.type, row);
}

// The class weights of the rank's entries.
INLINE Floats weights_at(const LossStep *step, int64_t at, int lanes) {
  return step->weights ? load(step->weights + step->vocabulary.start + at, lanes) : splat(1);
}

static ShardcStatus measure_rows(const void *context, Span rows, Worker *worker) {
  const LossStep *step = context;
  int64_t length = step->vocabulary.count;
  EACH_ITEM (row, rows) {
    const float *x = read_floats(step->logits, row * length, length, worker->scratch.data);
    float *stats = step->stats + row * step->stat_count;
    int64_t target = local_index(&step->vocabulary, target_of(step, row));
    stats[LOSS_MAX] = row_max(x, length);
    float shift = exp_shift(stats[LOSS_MAX]);
    stats[LOSS_SUM] = sum_exponentials(x, length, shift, NULL);
    stats[LOSS_TARGET] = target < 0 ? 0 : x[target];
    if (step->stat_count == LOSS_FIELDS) {
      stats[LOSS_GAPS] =
          ROW_SUM(length, (shift - load(x + at, lanes)) * weights_at(step, at, lanes));
      stats[LOSS_WEIGHT] =
          step->weights ? ROW_SUM(length, weights_at(step, at, lanes)) : (float)length;
    }
  }
  return NULL;
}

typedef struct {
  const LossStep *step;
  float mean_weight; // over the whole vocabulary
} LossBackward;

// With smoothing s, weights w and target t, a row's loss is
// (1 - s) w[t] (lse - x[t]) + s mean(w (lse - x)).
static void differentiate_row(const LossBackward *backward, int64_t row, const float *x,
                              float *dx) {
  const LossStep *step = backward->step;
  const VocabularyShard *vocabulary = &step->vocabulary;
  int64_t length = vocabulary->count, target = target_of(step, row);
  bool is_stray = target < 0 || target >= vocabulary->whole;
  if ((is_stray && !step->keeps_softmax) || is_ignored(vocabulary, target)) {
    memset(dx, 0, length * sizeof *dx);
    return;
  }
  float grad = step->grad[row], lse = step->lse[row].value;
  float of_target =
      grad * (1 - step->smoothing) * (step->weights && !is_stray ? step->weights[target] : 1);
  float of_all = (of_target + grad * step->smoothing * backward->mean_weight) *
                 expf(-step->lse[row].remainder);
  float of_each = grad * step->smoothing / (float)vocabulary->whole;
  EACH_VECTOR(length, Floats value = exponential(load(x + at, lanes) - lse) * of_all;
              store(dx + at, value - weights_at(step, at, lanes) * of_each, lanes));
  if (local_index(vocabulary, target) >= 0)
    dx[target - vocabulary->start] -= of_target;
}

static ShardcStatus differentiate_rows(const void *context, Span rows, Worker *worker) {
  const LossStep *step = ((const LossBackward *)context)->step;
  int64_t length = step->vocabulary.count;
  float *spare = worker->scratch.data;
  EACH_ITEM (row, rows) {
    float *dx = floats_for(step->result, row * length, spare);
    differentiate_row(context, row, read_floats(step->logits, row * length, length, spare), dx);
    write_floats(step->result, row * length, length, dx);
  }
  return NULL;
}

static ShardcStatus run_rows(ShardcRank *rank, const LossStep *step, Task *task,
                             const void *context) {
  int64_t length = step->vocabulary.count;
  TRY(check_indices(&step->vocabulary, step->targets, step->rows, true));
  return run_job(rank, (Job){task, context, step->rows, 3 * step->rows * length,
                             spare_floats(step->logits, length)});
}

static ShardcStatus run_loss_stats(ShardcRank *rank, const LossStep *step) {
  return run_rows(rank, step, measure_rows, step);
}

static ShardcStatus run_loss_backward(ShardcRank *rank, const LossStep *step) {
  int64_t classes = step->vocabulary.whole;
  LossBackward backward = {step, 1};
  if (step->weights && step->smoothing != 0)
    backward.mean_weight = ROW_SUM(classes, load(step->weights + at, lanes)) / (float)classes;
  return run_rows(rank, step, differentiate_rows, &backward);
}

REGISTER_KERNEL(cross_entropy_stats, LossStep, run_loss_stats);
REGISTER_KERNEL(cross_entropy_backward, LossStep, run_loss_backward);
