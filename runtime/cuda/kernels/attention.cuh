// What attention's two directions share. Both walk over tiles of queries and keys, so that scores
// exist only in shared memory. All query letters count as one, so grouped heads share their keys.
#pragma once

#include "runtime/cuda/kernels/tiles.cuh"
#include "runtime/ops/attention.h"

struct Attention {
  AttentionStep step;
  int query_rows, key_rows; // of a tile
  int depth, value_depth;   // rounded up to whole fragments
  int64_t query_tiles, key_tiles;
  int splits;     // forward: the blocks that share a tile's keys
  float *scratch; // forward: each split's statistics; backward: each query's sum(output * grad)
  bool is_backward;
  Floats<2> *squares; // see measure_lengths; null unless hidden keys are biased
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
  int64_t visible; // all keys from this one on are hidden from it
  int64_t end;     // and from this one on they have no weight
};

__device__ inline Query locate_query(const AttentionStep &step, const AttentionDim &batch,
                                     int64_t query) {
  if (query >= step.query_count)
    return {};
  AttentionDim at = attention_query(&step, batch, query);
  int64_t visible = attention_key_end(&step, &at);
  return {at.q,   at.mask, at.output,
          at.lse, visible, step.hidden == HIDDEN_DROPPED ? visible : step.keys.size};
}

// For each batch index, stores WARP pairs whose maxima are the largest squared lengths of its
// queries and of its keys.
ShardcStatus measure_lengths(ShardcRank *rank, Attention *work);

// No hidden key of the block's batch index scores more than this. The whole warp must call it.
__device__ inline float hidden_ceiling(const Attention &work) {
  const AttentionStep &step = work.step;
  if (!work.squares)
    return attention_fill(&step);
  Floats<2> own = work.squares[blockIdx.x % step.batch_count * WARP + threadIdx.x % WARP];
  return attention_biased_ceiling(&step, max_lanes(own.at[0], WARP) * step.scale * step.scale,
                                  max_lanes(own.at[1], WARP));
}

// Lets the kernels skip a query's hidden keys if they score so far below its largest score or
// log-sum-exp that their weight is 0.
__device__ inline void drop_weightless_keys(Query &query, float ceiling, float top) {
  if (attention_is_weightless(ceiling, top))
    query.end = query.visible;
}

// How many of `rows` rows from `first` on come before `end`.
__device__ inline int rows_before(int64_t end, int64_t first, int rows) {
  return end - first < rows ? (int)(end - first) : rows;
}

// The largest `visible` or `end` of a tile's queries.
__device__ inline int64_t farthest(const Attention &work, const Query *queries,
                                   int64_t Query::*limit) {
  int64_t most = 0;
  for (int row = 0; row < work.query_rows; row++)
    most = queries[row].*limit > most ? queries[row].*limit : most;
  return most;
}

// Fills `queries` between two barriers, and returns how many keys may have a weight for any of
// them.
__device__ inline int64_t locate_queries(const Attention &work, const AttentionDim &batch,
                                         int64_t first, float ceiling, Query *queries) {
  __syncthreads();
  if ((int)threadIdx.x < work.query_rows) {
    Query query = locate_query(work.step, batch, first + threadIdx.x);
    if (work.is_backward && query.end > query.visible)
      drop_weightless_keys(query, ceiling, work.step.lse[query.lse].value);
    queries[threadIdx.x] = query;
  }
  __syncthreads();
  return farthest(work, queries, &Query::end);
}

// The queries of a block, in a grid with one block for each batch index and tile of queries.
struct QueryTile {
  AttentionDim batch;
  int64_t first; // counted over all batches
  int count;
  int64_t end; // no key from this one on has a weight for any of them
};

// Fills `queries`, as locate_queries does.
__device__ inline QueryTile open_query_tile(const Attention &work, float ceiling, Query *queries) {
  const AttentionStep &step = work.step;
  int64_t batch_index = blockIdx.x % step.batch_count;
  // Later queries see more keys, so their blocks start first.
  int64_t first = (work.query_tiles - 1 - blockIdx.x / step.batch_count) * work.query_rows;
  AttentionDim batch = attention_batch(&step, batch_index);
  return {batch, batch_index * step.query_count + first,
          rows_before(step.query_count, first, work.query_rows),
          locate_queries(work, batch, first, ceiling, queries)};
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

// A term of -inf hides a key even if its score is NaN or +inf.
__device__ inline float plus_term(const AttentionStep &step, float score, float term) {
  float sum = term == -INFINITY ? term : score + term;
  if (term == 0 || step.score_type == SHARDC_F32)
    return sum;
  return step.score_type == SHARDC_F16 ? (float)__half(sum) : (float)__nv_bfloat16(sum);
}

struct Score {
  float value;
  bool is_hidden;
};

__device__ inline Score masked_score(const AttentionStep &step, const Query &query, int64_t key,
                                     float product) {
  if (key >= query.end)
    return {-INFINITY, true};
  float score = product * step.scale;
  bool is_hidden = key >= query.visible;
  if (step.mask.data && !is_hidden) {
    int64_t at = query.mask + key * step.keys.mask;
    if (step.mask.type == SHARDC_I1)
      is_hidden = !static_cast<const uint8_t *>(step.mask.data)[at];
    else
      score = plus_term(step, score, load_float(step.mask, at));
  }
  if (is_hidden)
    score = step.hidden == HIDDEN_BIASED ? plus_term(step, score, step.hidden_constant)
                                         : attention_fill(&step);
  return {score, is_hidden};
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
