// Layer norm, RMS norm, and the moments of a sharded row.
#include "runtime/cuda/kernels/rows.cuh"
#include "runtime/ops/norm.h"

namespace {

struct Norm {
  static constexpr int INPUTS = 1;
  static constexpr bool CAN_REDUCE = true, CAN_MAP = true;
  using Stats = Floats<3>; // count, mean, sum of squared deviations; for RMS the mean stays 0
  NormStep step;
  float *moments; // where the statistics go, or null

  struct Conclusion {
    float mean, scale;
  };

  static __device__ Stats identity() {
    return {};
  }

  static __device__ Stats merge(Stats a, Stats b) {
    return merge_moments(a, b);
  }

  template <int N> __device__ void add(Stats &stats, const Floats<N> *x, int64_t) const {
    float sum = 0, squares = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
      sum += x->at[i];
    float mean = step.rms ? 0 : sum / N;
#pragma unroll
    for (int i = 0; i < N; i++)
      squares += (x->at[i] - mean) * (x->at[i] - mean);
    stats = merge(stats, {N, mean, squares});
  }

  __device__ Conclusion conclude(int64_t row, Stats stats, bool leader) const {
    if (moments && leader)
      reinterpret_cast<Stats *>(moments)[row] = stats;
    return {stats.at[1], rsqrtf(stats.at[2] / (float)step.length + step.epsilon)};
  }

  template <class T, int N>
  __device__ Floats<N> map(Conclusion row, const Floats<N> *x, int64_t column) const {
    Floats<N> y;
#pragma unroll
    for (int i = 0; i < N; i++)
      y.at[i] = (x->at[i] - row.mean) * row.scale;
    if (step.gain.data) {
      Floats<N> gain = widen(load_packed<N>(static_cast<const T *>(step.gain.data) + column));
#pragma unroll
      for (int i = 0; i < N; i++)
        y.at[i] *= gain.at[i];
    }
    if (step.bias.data) {
      Floats<N> bias = widen(load_packed<N>(static_cast<const T *>(step.bias.data) + column));
#pragma unroll
      for (int i = 0; i < N; i++)
        y.at[i] += bias.at[i];
    }
    return y;
  }
};

} // namespace

static ShardcStatus cuda_layer_norm(ShardcRank *rank, const NormStep *step) {
  Rows rows = {step->rows, step->length, 1, {step->input.data}, step->result.data, true};
  return launch_rows(*gpu_of(rank), step->input.type, rows, Norm{*step, nullptr});
}

static ShardcStatus cuda_moments(ShardcRank *rank, const NormStep *step) {
  Rows rows = {step->rows, step->length, 1, {step->input.data}, nullptr, true};
  return launch_rows(*gpu_of(rank), step->input.type, rows,
                     Norm{*step, static_cast<float *>(step->result.data)});
}

REGISTER_KERNEL(layer_norm, NormStep, cuda_layer_norm);
REGISTER_KERNEL(moments, NormStep, cuda_moments);
