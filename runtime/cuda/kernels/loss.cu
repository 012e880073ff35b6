// Cross-entropy over a shard of the vocabulary. Each direction reads the logits once.
#include "runtime/cuda/kernels/rows.cuh"

namespace {

struct Loss : ExpSums<4> {
  static constexpr int INPUTS = 1;
  LossStep step;
  ShardcFault *fault;

  // The row's target, or -1 if the row does not count.
  __device__ int64_t target_of(int64_t row) const {
    int64_t target = load_integer(step.targets, row);
    bool counts =
        !is_ignored(&step.vocabulary, target) && check_index(step.vocabulary, target, fault);
    return counts ? target : -1;
  }

  __device__ float weight(int64_t entry) const {
    return step.weights ? step.weights[entry] : 1;
  }
};

struct LossStats : Loss {
  static constexpr bool CAN_REDUCE = true, CAN_MAP = false;
  enum { MAX, SUM, GAPS, WEIGHT }; // as in LossField; only label smoothing needs the last two

  // How much the sum of weight * (max - x) grows when max rises.
  static __device__ float widening(Stats part, float max) {
    return part.at[WEIGHT] * (exp_shift(max) - exp_shift(part.at[MAX]));
  }

  static __device__ Stats merge(Stats a, Stats b) {
    Stats both = ExpSums::merge(a, b);
    both.at[GAPS] += widening(a, both.at[MAX]) + widening(b, both.at[MAX]);
    return both;
  }

  template <int N> __device__ void add(Stats &stats, const Floats<N> *x, int64_t column) const {
    Stats before = stats;
    add_exponentials(stats, *x);
    if (step.stat_count < LOSS_FIELDS)
      return;
    stats.at[GAPS] += widening(before, stats.at[MAX]);
#pragma unroll
    for (int i = 0; i < N; i++) {
      float own = weight(step.vocabulary.start + column + i);
      stats.at[GAPS] += own * (exp_shift(stats.at[MAX]) - x->at[i]);
      stats.at[WEIGHT] += own;
    }
  }

  __device__ bool conclude(int64_t row, Stats stats, bool leader) const {
    if (!leader)
      return false;
    const VocabularyShard &vocabulary = step.vocabulary;
    int64_t target = target_of(row);
    float *stored = step.stats + row * step.stat_count;
    stored[LOSS_MAX] = stats.at[MAX];
    stored[LOSS_SUM] = stats.at[SUM];
    stored[LOSS_TARGET] =
        is_held(&vocabulary, target)
            ? load_float(step.logits, row * vocabulary.count + target - vocabulary.start)
            : 0;
    if (step.stat_count == LOSS_FIELDS) {
      stored[LOSS_GAPS] = stats.at[GAPS];
      stored[LOSS_WEIGHT] = stats.at[WEIGHT];
    }
    return true;
  }
};

// With smoothing e over V classes of weights w, the loss of a row is
// (1 - e) w[target] (lse - x[target]) + e / V sum(w (lse - x)).
struct LossBackward : Loss {
  static constexpr bool CAN_REDUCE = false, CAN_MAP = true;
  const float *total_weight; // null if there are no weights, or no smoothing

  struct Conclusion {
    int64_t target_column;
    bool counts;
    float lse, on_softmax, on_target, on_weight;
  };

  __device__ Conclusion conclude(int64_t row, Stats, bool) const {
    int64_t target = target_of(row);
    if (target < 0 && !step.keeps_softmax)
      return {};
    auto classes = (float)step.vocabulary.whole;
    float on_target = step.grad[row] * (1 - step.smoothing) * (target < 0 ? 1 : weight(target));
    float on_weight = step.grad[row] * step.smoothing / classes;
    float on_softmax = on_target + on_weight * (total_weight ? *total_weight : classes);
    LogSumExp lse = step.lse[row];
    on_softmax *= __expf(-lse.remainder);
    return {target - step.vocabulary.start, true, lse.value, on_softmax, on_target, on_weight};
  }

  template <class T, int N>
  __device__ Floats<N> map(const Conclusion &row, const Floats<N> *x, int64_t column) const {
    Floats<N> y = {};
    if (!row.counts)
      return y;
    int64_t distance = row.target_column - column;
    int target = distance >= 0 && distance < N ? (int)distance : -1;
#pragma unroll
    for (int i = 0; i < N; i++)
      y.at[i] = __expf(x->at[i] - row.lse) * row.on_softmax - (i == target ? row.on_target : 0);
    if (step.smoothing != 0) {
#pragma unroll
      for (int i = 0; i < N; i++)
        y.at[i] -= row.on_weight * weight(step.vocabulary.start + column + i);
    }
    return y;
  }
};

// The statistic of log-softmax's gradient is a plain sum.
ShardcStatus sum_weights(ShardcRank *rank, const LossStep &step, void **total) {
  TRY(queue_scratch(rank, &gpu_of(rank)->compute, sizeof(float), total));
  SoftmaxStep sum = {SOFTMAX_STATS};
  sum.log = sum.backward = true;
  sum.outer = sum.inner = 1;
  sum.length = step.vocabulary.whole;
  sum.input = sum.grad = {const_cast<float *>(step.weights), SHARDC_F32};
  sum.stats = static_cast<float *>(*total);
  return cuda_softmax(rank, &sum);
}

} // namespace

static ShardcStatus cuda_cross_entropy_stats(ShardcRank *rank, const LossStep *step) {
  Rows rows = {step->rows, step->vocabulary.count, 1, {step->logits.data}, nullptr, true};
  return launch_rows(*gpu_of(rank), step->logits.type, rows,
                     LossStats{{{}, *step, step_fault(rank)}});
}

static ShardcStatus cuda_cross_entropy_backward(ShardcRank *rank, const LossStep *step) {
  void *total_weight = nullptr;
  if (step->weights && step->smoothing != 0)
    TRY(sum_weights(rank, *step, &total_weight));
  Rows rows = {step->rows, step->vocabulary.count, 1, {step->logits.data}, step->result.data};
  return launch_rows(
      *gpu_of(rank), step->logits.type, rows,
      LossBackward{{{}, *step, step_fault(rank)}, static_cast<const float *>(total_weight)});
}

REGISTER_KERNEL(cross_entropy_stats, LossStep, cuda_cross_entropy_stats);
REGISTER_KERNEL(cross_entropy_backward, LossStep, cuda_cross_entropy_backward);
