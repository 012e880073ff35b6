// The one kernel behind softmax, the norms and cross-entropy: reduce each row to statistics, then
// map its elements.
//
// A row is split at the 16-byte boundaries of memory, wherever it starts, so rows of odd length
// still move as whole vectors, and only a few elements at either end move alone. What the first
// sweep reads waits in shared memory for the second.
//
// An Op supplies:
//
//   INPUTS, CAN_REDUCE, CAN_MAP          1 or 2, and which sweeps it has
//   Stats, identity(), merge(a, b)       Floats<N> that describe a part of a row
//   add(stats, values, column)           takes in Floats<N>[INPUTS] that start at `column`
//   conclude(row, stats, leader)         stores or loads statistics, and returns what `map` needs
//   map<T>(conclusion, values, column)   returns the result's Floats<N>
#pragma once

#include "runtime/cuda/kernels/common.cuh"

// Row r has `length` elements, `inner` apart, from r / inner * length * inner + r % inner.
struct Rows {
  int64_t count, length, inner;
  const void *inputs[2];
  void *output; // may be null, or one of the inputs
  bool reduces;

  // launch_rows sets these.
  bool vectorized;
  int lanes;  // threads per row, a power of two
  int cached; // vectors per row and input in shared memory
};

enum {
  MOST_ROW_LANES = 1024,
  LOADS_IN_FLIGHT = 4,
  PARTIAL_BYTES = MOST_ROW_LANES / WARP * 16, // each warp's statistics
};

// One thread's part of its row.
template <class T, int INPUTS> class RowSweep {
  static constexpr int W = WIDTH<T>, UNROLL = LOADS_IN_FLIGHT / INPUTS;
  using Vector = Packed<T, W>;

  const Rows &rows;
  int lane;
  bool exists;       // the last block may have threads without a row
  int64_t start;     // of the row, in elements
  int head, vectors; // elements before the first vector, and whole vectors
  int cache_start;

  __device__ Vector &cached(int input, int vector) const {
    auto *cache = reinterpret_cast<Vector *>(dynamic_shared + PARTIAL_BYTES);
    return cache[cache_start + input * rows.cached + vector];
  }

  __device__ const T *input(int index) const {
    return static_cast<const T *>(rows.inputs[index]) + start;
  }

public:
  __device__ RowSweep(const Rows &rows, int64_t row) : rows(rows), lane(threadIdx.x % rows.lanes) {
    exists = row < rows.count;
    start = rows.inner == 1 ? row * rows.length
                            : row / rows.inner * rows.length * rows.inner + row % rows.inner;
    head = (int)(-start & (W - 1));
    vectors = exists && rows.vectorized && rows.length > head ? (int)((rows.length - head) / W) : 0;
    cache_start = threadIdx.x / rows.lanes * INPUTS * rows.cached;
  }

  // Calls visit(values, column, offset). A thread meets the same elements in both sweeps, so the
  // cache needs no barrier and the output may replace an input.
  template <bool FIRST, class Visit> __device__ void run(Visit visit) const {
    for (int base = lane; base < vectors; base += UNROLL * rows.lanes) {
      Vector loaded[UNROLL][INPUTS];
#pragma unroll
      for (int u = 0; u < UNROLL; u++) {
        int v = base + u * rows.lanes;
#pragma unroll
        for (int i = 0; i < INPUTS; i++)
          if (!FIRST && v < vectors && v < rows.cached)
            loaded[u][i] = cached(i, v);
          else if (v < vectors)
            loaded[u][i] = reinterpret_cast<const Vector *>(input(i) + head)[v];
      }
#pragma unroll
      for (int u = 0; u < UNROLL; u++) {
        int v = base + u * rows.lanes;
        if (v >= vectors)
          break;
        Floats<W> values[INPUTS];
#pragma unroll
        for (int i = 0; i < INPUTS; i++) {
          if (FIRST && v < rows.cached)
            cached(i, v) = loaded[u][i];
          values[i] = widen(loaded[u][i]);
        }
        int64_t column = head + (int64_t)v * W;
        visit(values, column, start + column);
      }
    }
    int64_t in_vectors = (int64_t)vectors * W;
#pragma unroll 1
    for (int64_t n = lane; exists && n < rows.length - in_vectors; n += rows.lanes) {
      int64_t column = n < head ? n : n + in_vectors;
      Floats<1> values[INPUTS];
#pragma unroll
      for (int i = 0; i < INPUTS; i++)
        values[i].at[0] = input(i)[column * rows.inner];
      visit(values, column, start + column * rows.inner);
    }
  }
};

template <class Op>
__device__ inline typename Op::Stats merge_row(typename Op::Stats stats, int lanes) {
  using Stats = typename Op::Stats;
  static_assert(sizeof(Stats) * MOST_ROW_LANES / WARP <= PARTIAL_BYTES);
  auto merge = [](Stats a, Stats b) { return Op::merge(a, b); };
  stats = merge_lanes(stats, lanes < WARP ? lanes : WARP, merge);
  if (lanes <= WARP)
    return stats;
  auto *partials = reinterpret_cast<Stats *>(dynamic_shared);
  if (threadIdx.x % WARP == 0)
    partials[threadIdx.x / WARP] = stats;
  __syncthreads();
  int warps = lanes / WARP;
  return merge_lanes(partials[threadIdx.x / lanes * warps + threadIdx.x % warps], warps, merge);
}

template <class T, class Op>
__global__ void __launch_bounds__(MOST_ROW_LANES)
    rows_kernel(const __grid_constant__ Rows rows, const __grid_constant__ Op op) {
  int64_t row = (int64_t)blockIdx.x * (blockDim.x / rows.lanes) + threadIdx.x / rows.lanes;
  RowSweep<T, Op::INPUTS> sweep(rows, row);
  auto stats = Op::identity();
  if constexpr (Op::CAN_REDUCE)
    if (rows.reduces) {
      sweep.template run<true>(
          [&](const auto *values, int64_t column, int64_t) { op.add(stats, values, column); });
      stats = merge_row<Op>(stats, rows.lanes);
    }
  if (row >= rows.count)
    return;
  [[maybe_unused]] auto conclusion = op.conclude(row, stats, threadIdx.x % rows.lanes == 0);
  if constexpr (Op::CAN_MAP)
    if (rows.output)
      sweep.template run<false>([&](const auto *values, int64_t column, int64_t offset) {
        store_aligned(static_cast<T *>(rows.output) + offset,
                      narrow<T>(op.template map<T>(conclusion, values, column)));
      });
}

// A thread gets a few accesses of its row. It gets fewer if that is the only way to fill the
// device, because there are few rows or because shared memory holds only one at a time.
inline int lanes_per_row(const Gpu &gpu, const Rows &rows, int64_t accesses, int64_t cache_bytes) {
  int64_t to_fill = divide_up((int64_t)gpu.multiprocessors * MOST_ROW_LANES, rows.count);
  if (rows.inner > 1) // neighbouring rows are neighbours in memory
    return power_of_two_for(smaller(to_fill, accesses), BLOCK);
  int64_t lanes = smaller(larger(divide_up(accesses, LOADS_IN_FLIGHT), 8), BLOCK);
  if (cache_bytes > gpu.shared_bytes / 3)
    lanes = cache_bytes > gpu.shared_bytes / 2 ? MOST_ROW_LANES : MOST_ROW_LANES / 2;
  return power_of_two_for(smaller(larger(lanes, to_fill), accesses), MOST_ROW_LANES);
}

template <class Op> ShardcStatus launch_rows(const Gpu &gpu, DType type, Rows rows, const Op &op) {
  if (rows.count == 0)
    return nullptr;
  uintptr_t addresses =
      (uintptr_t)rows.inputs[0] | (uintptr_t)rows.inputs[1] | (uintptr_t)rows.output;
  rows.vectorized = rows.inner == 1 && addresses % VECTOR_BYTES == 0 && rows.length <= INT32_MAX;
  int64_t vectors = rows.vectorized ? rows.length * dtype_bytes(type) / VECTOR_BYTES : 0;
  int64_t wanted = rows.reduces && rows.output ? vectors : 0;
  rows.lanes =
      lanes_per_row(gpu, rows, vectors ? vectors : rows.length, wanted * Op::INPUTS * VECTOR_BYTES);

  int threads = (int)larger(rows.lanes, BLOCK), block_rows = threads / rows.lanes;
  int bytes_per_cached = block_rows * Op::INPUTS * VECTOR_BYTES;
  rows.cached = (int)smaller(wanted, (gpu.shared_bytes - PARTIAL_BYTES) / bytes_per_cached);
  Grid grid = {divide_up(rows.count, block_rows), threads,
               PARTIAL_BYTES + rows.cached * bytes_per_cached};
  return with_float_type(type, [&](auto element) {
    return launch_with_shared(gpu, rows_kernel<decltype(element), Op>, grid, rows, op);
  });
}

// Statistics that begin with (max, sum of exp(x - max)). Any further ones are plain sums.
template <int COUNT> struct ExpSums {
  using Stats = Floats<COUNT>;

  static __device__ Stats identity() {
    return {-INFINITY};
  }

  static __device__ Stats merge(Stats a, Stats b) {
    float max = fmaxf(a.at[0], b.at[0]), base = exp_shift(max);
    Stats both = {max, a.at[1] * __expf(a.at[0] - base) + b.at[1] * __expf(b.at[0] - base)};
#pragma unroll
    for (int i = 2; i < COUNT; i++)
      both.at[i] = a.at[i] + b.at[i];
    return both;
  }

  template <int N> static __device__ void add_exponentials(Stats &stats, const Floats<N> &x) {
    float max = stats.at[0];
#pragma unroll
    for (int i = 0; i < N; i++)
      max = fmaxf(max, x.at[i]);
    float base = exp_shift(max), sum = 0;
#pragma unroll
    for (int i = 0; i < N; i++)
      sum += __expf(x.at[i] - base);
    stats.at[1] = stats.at[1] * __expf(stats.at[0] - base) + sum;
    stats.at[0] = max;
  }
};
