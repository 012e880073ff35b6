// What attention's two directions share. Both walk over tiles of queries and keys, so that scores
// exist only in shared memory. All query letters count as one, so grouped heads share their keys.
#pragma once

#include "runtime/core/attention.h"
#include "runtime/cuda/kernels/tiles.cuh"

struct Attention {
  AttentionStep step;
  int query_rows, key_rows; // of a tile
  int depth, value_depth;   // rounded up to whole fragments
  int64_t query_tiles, key_tiles;
  int splits;     // forward: the blocks that share a tile's keys
  float *scratch; // forward: each split's statistics; backward: each query's sum(output * grad)
  int64_t block_bytes;
  unsigned char *spilled; // each block's tiles, if shared memory is too small for them
};

// The type of a kernel's tiles, and where they lie.
template <class Element, bool SHARED> struct Tiling {
  using T = Element;

  static __device__ unsigned char *memory(const Attention &work) {
    if constexpr (SHARED)
      return dynamic_shared;
    return work.spilled + ((int64_t)blockIdx.y * gridDim.x + blockIdx.x) * work.block_bytes;
  }

  static ShardcStatus launch(ShardcRank *rank, void (*kernel)(Attention), Grid grid,
                             Attention work) {
    Gpu &gpu = *gpu_of(rank);
    if (SHARED)
      grid.shared_bytes = (int)work.block_bytes;
    else
      TRY(queue_scratch(rank, &gpu.compute, work.block_bytes * grid.blocks * grid.layers,
                        reinterpret_cast<void **>(&work.spilled)));
    return launch_with_shared(gpu, kernel, grid, work);
  }
};

struct Query {
  int64_t q, mask, output, lse;
  int64_t visible; // it sees no key from this one on
};

__device__ inline Query locate_query(const AttentionStep &step, const AttentionDim &batch,
                                     int64_t query) {
  if (query >= step.query_count)
    return {};
  AttentionDim at = attention_query(&step, batch, query);
  return {at.q, at.mask, at.output, at.lse, attention_key_end(&step, &at)};
}

// How many of `rows` rows from `first` on come before `end`.
__device__ inline int rows_before(int64_t end, int64_t first, int rows) {
  return end - first < rows ? (int)(end - first) : rows;
}

// Fills `queries` between two barriers, and returns how many keys any of them sees.
__device__ inline int64_t locate_queries(const Attention &work, const AttentionDim &batch,
                                         int64_t first, Query *queries) {
  __syncthreads();
  if ((int)threadIdx.x < work.query_rows)
    queries[threadIdx.x] = locate_query(work.step, batch, first + threadIdx.x);
  __syncthreads();
  int64_t visible = 0;
  for (int row = 0; row < work.query_rows; row++)
    visible = queries[row].visible > visible ? queries[row].visible : visible;
  return visible;
}

// The queries of a block, in a grid with one block for each batch index and tile of queries.
struct QueryTile {
  AttentionDim batch;
  int64_t first; // counted over all batches
  int count;
  int64_t visible; // none of them sees a key from this one on
};

// Fills `queries`, as locate_queries does.
__device__ inline QueryTile open_query_tile(const Attention &work, Query *queries) {
  const AttentionStep &step = work.step;
  int64_t batch_index = blockIdx.x % step.batch_count;
  // Later queries see more keys, so their blocks start first.
  int64_t first = (work.query_tiles - 1 - blockIdx.x / step.batch_count) * work.query_rows;
  AttentionDim batch = attention_batch(&step, batch_index);
  return {batch, batch_index * step.query_count + first,
          rows_before(step.query_count, first, work.query_rows),
          locate_queries(work, batch, first, queries)};
}

// Keys from `end` on are not read: a cache may hold anything there.
template <class T>
__device__ void load_keys(const AttentionStep &step, const AttentionDim &batch, int64_t first,
                          int64_t end, Tile<T> k, Tile<T> v) {
  int rows = rows_before(end, first, k.rows);
  load_tile(k, step.k, rows, (int)step.depth,
            [&](int row) { return batch.k + (first + row) * step.keys.k; });
  load_tile(v, step.v, rows, (int)step.value_depth,
            [&](int row) { return batch.v + (first + row) * step.keys.v; });
}

__device__ inline float masked_score(const AttentionStep &step, const Query &query, int64_t key,
                                     float product) {
  if (key >= query.visible)
    return -INFINITY;
  float score = product * step.scale;
  if (!step.mask.data)
    return score;
  int64_t at = query.mask + key * step.keys.mask;
  if (step.mask.type != SHARDC_I1)
    return score + load_float(step.mask, at);
  return static_cast<const uint8_t *>(step.mask.data)[at] ? score : -INFINITY;
}

// In the passes over scores, each query of a tile belongs to a few neighbouring lanes.
struct QueryLanes {
  int count, row, lane;

  __device__ explicit QueryLanes(const Attention &work)
      : count(BLOCK / work.query_rows), row((int)threadIdx.x / count),
        lane((int)threadIdx.x % count) {}
};

// Chooses the largest tiles that let two blocks share a multiprocessor, or else the smallest.
// Memory is a struct that takes its tiles from a TileAllocator in its constructor.
template <class Memory> Attention plan_attention(const Gpu &gpu, const AttentionStep &step) {
  enum { MOST_ROWS = 64 };
  auto rows_for = [](int64_t count) {
    return power_of_two_for(larger(count, FRAGMENT), MOST_ROWS);
  };
  Attention work = {step, rows_for(step.query_count), rows_for(step.keys.size),
                    (int)round_up(step.depth, FRAGMENT), (int)round_up(step.value_depth, FRAGMENT)};
  while ((work.block_bytes = Memory(work, nullptr).allocator.bytes) > gpu.shared_bytes / 2 &&
         larger(work.query_rows, work.key_rows) > FRAGMENT)
    (work.key_rows >= work.query_rows ? work.key_rows : work.query_rows) /= 2;
  work.query_tiles = divide_up(step.query_count, work.query_rows);
  work.key_tiles = divide_up(step.keys.size, work.key_rows);
  return work;
}

// Calls visit(tiling, work). Heads of many hundreds of elements take a slow path in f32.
template <template <class> class Memory, class Visit>
ShardcStatus with_tiling(const Gpu &gpu, const AttentionStep &step, Visit visit) {
  enum { MOST_DEPTH = 1 << 24 }; // keeps offsets into a tile within an int
  REQUIRE(larger(step.depth, step.value_depth) <= MOST_DEPTH,
          "an attention head has more than %d elements", MOST_DEPTH);
  return with_float_type(step.q.type, [&](auto element) {
    using T = decltype(element);
    Attention work = plan_attention<Memory<T>>(gpu, step);
    if (work.block_bytes <= gpu.shared_bytes)
      return visit(Tiling<T, true>(), work);
    return visit(Tiling<float, false>(), plan_attention<Memory<float>>(gpu, step));
  });
}
