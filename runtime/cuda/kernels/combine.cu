// The reductions that NCCL lacks, over terms that it has delivered.
#include "runtime/cuda/kernels/common.cuh"

namespace {

template <class T> __device__ T combine_floats(Combiner combiner, T a, T b) {
  if (combiner == COMBINE_SUM)
    return a + b;
  if (combiner == COMBINE_PRODUCT)
    return a * b;
  return isnan(a) || (combiner == COMBINE_MAX ? a >= b : a <= b) ? a : b;
}

template <class T> __global__ void floats_kernel(Combination work) {
  constexpr int W = WIDTH<T>;
  int64_t first = global_thread() * W, left = work.elements - first;
  if (left <= 0)
    return;
  const T *terms = static_cast<const T *>(work.terms) + first;
  Floats<W> result = widen(load_packed<W>(terms, left));
  for (int term = 1; term < work.term_count; term++) {
    Floats<W> next = widen(load_packed<W>(terms + term * work.elements, left));
#pragma unroll
    for (int i = 0; i < W; i++)
      result.at[i] = combine_floats(work.combiner, result.at[i], next.at[i]);
  }
  store_packed(static_cast<T *>(work.result) + first, narrow<T>(result), left);
}

// For the float types that have no vector code.
__global__ void doubles_kernel(Combination work) {
  int64_t index = global_thread();
  if (index >= work.elements)
    return;
  double result = double_at(work.terms, work.type, index);
  for (int term = 1; term < work.term_count; term++)
    result = combine_floats(work.combiner, result,
                            double_at(work.terms, work.type, term * work.elements + index));
  set_double(work.result, work.type, index, result);
}

__device__ int64_t combine_integers(const Combination &work, int64_t a, int64_t b) {
  if (work.combiner == COMBINE_SUM)
    return work.type == SHARDC_I1 ? a | b : (int64_t)((uint64_t)a + (uint64_t)b);
  if (work.combiner == COMBINE_PRODUCT)
    return (int64_t)((uint64_t)a * (uint64_t)b);
  bool less = integer_key(a, work.type) < integer_key(b, work.type);
  return less == (work.combiner == COMBINE_MAX) ? b : a;
}

__global__ void integers_kernel(Combination work) {
  int64_t index = global_thread();
  if (index >= work.elements)
    return;
  int64_t result = integer_at(work.terms, work.type, index);
  for (int term = 1; term < work.term_count; term++)
    result = combine_integers(work, result,
                              integer_at(work.terms, work.type, term * work.elements + index));
  int bytes = dtype_bytes(work.type);
  memcpy(static_cast<char *>(work.result) + index * bytes, &result, bytes);
}

// Field `field` of the combined record, given the first term's record.
__device__ float combine_exponentials(const Combination &work, const float *records, int field) {
  float max = -INFINITY, sum = 0;
  for (int term = 0; term < work.term_count; term++)
    max = combine_floats(COMBINE_MAX, max, records[term * work.elements]);
  bool plain = work.combiner == COMBINE_LOSS && field > LOSS_SUM;
  for (int term = 0; term < work.term_count; term++) {
    const float *record = records + term * work.elements;
    sum += record[field] * (plain ? 1 : __expf(record[0] - exp_shift(max)));
    if (plain && field == LOSS_GAPS && work.record == LOSS_FIELDS)
      sum += record[LOSS_WEIGHT] * (exp_shift(max) - exp_shift(record[LOSS_MAX]));
  }
  return field == 0 ? max : sum;
}

__device__ float combine_moments(const Combination &work, const float *records, int field) {
  Floats<3> all = {};
  for (int term = 0; term < work.term_count; term++)
    all = merge_moments(all, *reinterpret_cast<const Floats<3> *>(records + term * work.elements));
  return field == 0 ? all.at[0] : field == 1 ? all.at[1] : all.at[2];
}

__device__ int64_t combine_argmax(const Combination &work, const int64_t *records, int field) {
  const int64_t *best = records;
  for (int term = 1; term < work.term_count; term++) {
    const int64_t *record = records + term * work.elements;
    if (record[0] > best[0] || (record[0] == best[0] && record[1] < best[1]))
      best = record;
  }
  return best[field];
}

__global__ void records_kernel(Combination work) {
  int64_t index = global_thread();
  if (index >= work.elements)
    return;
  auto field = (int)(index % work.record);
  if (work.combiner == COMBINE_ARGMAX) {
    static_cast<int64_t *>(work.result)[index] =
        combine_argmax(work, static_cast<const int64_t *>(work.terms) + index - field, field);
    return;
  }
  const float *records = static_cast<const float *>(work.terms) + index - field;
  static_cast<float *>(work.result)[index] = work.combiner == COMBINE_MOMENTS
                                                 ? combine_moments(work, records, field)
                                                 : combine_exponentials(work, records, field);
}

} // namespace

ShardcStatus combine_terms(Queue *queue, const Combination *work) {
  if (combiner_takes_records(work->combiner))
    return launch(*queue, records_kernel, grid_for(work->elements), *work);
  if (!dtype_is_float(work->type))
    return launch(*queue, integers_kernel, grid_for(work->elements), *work);
  if (!dtype_has_kernels(work->type))
    return launch(*queue, doubles_kernel, grid_for(work->elements), *work);
  return with_float_type(work->type, [&](auto element) {
    using T = decltype(element);
    return launch(*queue, floats_kernel<T>, grid_for(divide_up(work->elements, WIDTH<T>)), *work);
  });
}
