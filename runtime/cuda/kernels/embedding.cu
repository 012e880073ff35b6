// Looks up rows of a sharded table, and adds up their gradients without atomics.
#include "runtime/cuda/kernels/common.cuh"

namespace {

enum { UNITS_PER_THREAD = 4 };

// `lanes` threads share a row, which is `units` accesses of `unit_bytes`.
__global__ void lookup_kernel(EmbeddingStep step, int64_t units, int unit_bytes, int lanes,
                              ShardcFault *fault) {
  int64_t row = global_thread() / lanes;
  if (row >= step.count)
    return;
  int64_t index = load_integer(step.indices, row);
  bool held = check_index(step.vocabulary, index, fault) && is_held(&step.vocabulary, index);
  int64_t first = held ? (index - step.vocabulary.start) * units : 0;
  uint64_t bits = absent_bits(&step, index), filler[] = {bits, bits};
  with_unit(unit_bytes, [&](auto absent) {
    using Unit = decltype(absent);
    memcpy(&absent, filler, sizeof absent);
    const Unit *from = static_cast<const Unit *>(step.table.data) + first;
    Unit *to = static_cast<Unit *>(step.rows.data) + row * units;
    for (int64_t base = threadIdx.x % lanes; base < units; base += UNITS_PER_THREAD * lanes) {
      Unit loaded[UNITS_PER_THREAD];
#pragma unroll
      for (int u = 0; u < UNITS_PER_THREAD; u++)
        loaded[u] = held && base + u * lanes < units ? from[base + u * lanes] : absent;
#pragma unroll
      for (int u = 0; u < UNITS_PER_THREAD; u++)
        if (base + u * lanes < units)
          to[base + u * lanes] = loaded[u];
    }
  });
}

// `order` sorts the tokens by index, stably. The threads at the first token of each index add up
// all of its tokens in that order, so every run gives the same bits.
template <class T>
__global__ void accumulate_kernel(EmbeddingStep step, const int32_t *order, int lanes,
                                  ShardcFault *fault) {
  constexpr int W = WIDTH<T>;
  int64_t first = global_thread() / lanes;
  if (first >= step.count)
    return;
  auto index_at = [&](int64_t place) { return load_integer(step.indices, order[place]); };
  int64_t index = index_at(first);
  if (is_ignored(&step.vocabulary, index) || !check_index(step.vocabulary, index, fault) ||
      !is_held(&step.vocabulary, index) || (first > 0 && index_at(first - 1) == index))
    return;

  // Finds the end of the run with doubling steps, because most indices occur once.
  int64_t end = first + 1, leap = 1;
  for (bool growing = true; leap > 0; leap = growing ? leap * 2 : leap / 2)
    if (end + leap <= step.count && index_at(end + leap - 1) == index)
      end += leap;
    else
      growing = false;

  T *sums = static_cast<T *>(step.table.data) + (index - step.vocabulary.start) * step.width;
  const T *grads = static_cast<const T *>(step.rows.data);
  for (int64_t column = threadIdx.x % lanes * W; column < step.width; column += lanes * W) {
    int64_t left = step.width - column;
    Floats<W> sum = widen(load_packed<W>(sums + column, left));
    for (int64_t place = first; place < end; place++) {
      Floats<W> grad = widen(load_packed<W>(grads + order[place] * step.width + column, left));
#pragma unroll
      for (int i = 0; i < W; i++)
        sum.at[i] += grad.at[i];
    }
    store_packed(sums + column, narrow<T>(sum), left);
  }
}

} // namespace

static ShardcStatus cuda_embedding(ShardcRank *rank, const EmbeddingStep *step) {
  int64_t row_bytes = step->width * dtype_bytes(step->table.type);
  int unit = unit_dividing((uintptr_t)step->table.data | (uintptr_t)step->rows.data | row_bytes);
  int lanes = power_of_two_for(divide_up(row_bytes / unit, UNITS_PER_THREAD), BLOCK);
  return launch(gpu_of(rank)->compute, lookup_kernel, grid_for(step->count * lanes), *step,
                row_bytes / unit, unit, lanes, step_fault(rank));
}

static ShardcStatus cuda_embedding_backward(ShardcRank *rank, const EmbeddingStep *step) {
  Queue *queue = &gpu_of(rank)->compute;
  int64_t row_bytes = step->width * dtype_bytes(step->table.type);
  int64_t table_bytes = step->vocabulary.count * row_bytes;
  TRY(step->addend.data ? queue_copy(queue, step->table.data, step->addend.data, table_bytes)
                        : queue_zero(queue, step->table.data, table_bytes));
  if (step->count == 0)
    return nullptr;

  void *order;
  TRY(queue_scratch(rank, queue, step->count * (int64_t)sizeof(int32_t), &order));
  ArgsortStep sort = {1, step->count, step->count, false, step->indices, (int32_t *)order};
  TRY(cuda_argsort(rank, &sort));
  int lanes = power_of_two_for(divide_up(row_bytes, VECTOR_BYTES), BLOCK);
  return with_float_type(step->table.type, [&](auto element) {
    return launch(*queue, accumulate_kernel<decltype(element)>, grid_for(step->count * lanes),
                  *step, sort.result, lanes, step_fault(rank));
  });
}

REGISTER_KERNEL(embedding, EmbeddingStep, cuda_embedding);
REGISTER_KERNEL(embedding_backward, EmbeddingStep, cuda_embedding_backward);
