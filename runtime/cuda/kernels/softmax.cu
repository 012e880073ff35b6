// Softmax and log-softmax, forward and backward, whole or split around a collective.
#include "runtime/cuda/kernels/rows.cuh"

namespace {

// Stores a row's statistics or replaces them with the combined ones, as the phase asks.
template <int N>
__device__ Floats<N> exchange_stats(const SoftmaxStep &step, int64_t row, Floats<N> stats,
                                    bool leader) {
  if (step.phase == SOFTMAX_WHOLE)
    return stats;
  Floats<N> &stored = reinterpret_cast<Floats<N> *>(step.stats)[row];
  if (step.phase == SOFTMAX_FINISH)
    return stored;
  if (leader)
    stored = stats;
  return stats;
}

struct Softmax : ExpSums<2> {
  static constexpr int INPUTS = 1;
  static constexpr bool CAN_REDUCE = true, CAN_MAP = true;
  SoftmaxStep step;

  struct Conclusion {
    float max, normalizer;
  };

  template <int N> __device__ void add(Stats &stats, const Floats<N> *x, int64_t) const {
    add_exponentials(stats, *x);
  }

  __device__ Conclusion conclude(int64_t row, Stats stats, bool leader) const {
    stats = exchange_stats(step, row, stats, leader);
    float sum = stats.at[0] == INFINITY && !step.keeps_infinity ? NAN : stats.at[1];
    return {stats.at[0], step.log ? logf(sum) : 1 / sum};
  }

  template <class T, int N>
  __device__ Floats<N> map(Conclusion row, const Floats<N> *x, int64_t) const {
    Floats<N> y;
#pragma unroll
    for (int i = 0; i < N; i++) {
      float shifted = x->at[i] - row.max;
      y.at[i] = step.log ? shifted - row.normalizer : __expf(shifted) * row.normalizer;
    }
    return y;
  }
};

struct SoftmaxBackward {
  enum { OUTPUT, GRAD, INPUTS };
  static constexpr bool CAN_REDUCE = true, CAN_MAP = true;
  using Stats = Floats<1>;
  SoftmaxStep step;

  static __device__ Stats identity() {
    return {0};
  }

  static __device__ Stats merge(Stats a, Stats b) {
    return {a.at[0] + b.at[0]};
  }

  template <int N> __device__ void add(Stats &stats, const Floats<N> *x, int64_t) const {
#pragma unroll
    for (int i = 0; i < N; i++)
      stats.at[0] += step.log ? x[GRAD].at[i] : x[OUTPUT].at[i] * x[GRAD].at[i];
  }

  __device__ float conclude(int64_t row, Stats stats, bool leader) const {
    return exchange_stats(step, row, stats, leader).at[0];
  }

  template <class T, int N> __device__ Floats<N> map(float sum, const Floats<N> *x, int64_t) const {
    Floats<N> y;
#pragma unroll
    for (int i = 0; i < N; i++) {
      float output = x[OUTPUT].at[i], grad = x[GRAD].at[i];
      y.at[i] = step.log ? grad - __expf(output) * sum : output * (grad - sum);
    }
    return y;
  }
};

Rows rows_of(const SoftmaxStep &step) {
  return {step.outer * step.inner,
          step.length,
          step.inner,
          {step.input.data, step.grad.data},
          step.phase == SOFTMAX_STATS ? nullptr : step.result.data,
          step.phase != SOFTMAX_FINISH};
}

} // namespace

ShardcStatus cuda_softmax(ShardcRank *rank, const SoftmaxStep *step) {
  if (step->backward)
    return launch_rows(*gpu_of(rank), step->input.type, rows_of(*step), SoftmaxBackward{*step});
  return launch_rows(*gpu_of(rank), step->input.type, rows_of(*step), Softmax{{}, *step});
}

REGISTER_KERNEL(softmax, SoftmaxStep, cuda_softmax);
