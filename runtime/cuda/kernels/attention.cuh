// What attention's two directions share. Both walk over tiles of queries and keys, so that scores
// exist only in shared memory. All query letters count as one, so grouped heads share their keys.
#pragma once

#include "runtime/cuda/kernels/tiles.cuh"

struct Attention {
  AttentionStep step;
  int query_rows, key_rows; // of a tile
  int depth, value_depth;   // rounded up to whole fragments
  int64_t query_tiles, key_tiles;
  int splits;     // forward: the blocks that share a tile's keys
  float *scratch; // forward: each split's statistics; backward: each query's sum(output * grad)
};

// Where a batch index or a query lies in each tensor.
__device__ inline AttentionDim locate(const AttentionDim *dims, int rank, int64_t index,
                                      AttentionDim at = {}) {
#pragma unroll 1
  for (const AttentionDim *dim = dims + rank; dim-- != dims;) {
    int64_t rest = index / dim->size, i = index - rest * dim->size;
    at.q += i * dim->q;
    at.k += i * dim->k;
    at.v += i * dim->v;
    at.mask += i * dim->mask;
    at.output += i * dim->output;
    at.lse += i * dim->lse;
    at.position += i * dim->position;
    index = rest;
  }
  return at;
}

struct Query {
  int64_t q, mask, output, lse;
  int64_t visible; // it sees no key from this one on
};

__device__ inline Query locate_query(const AttentionStep &step, const AttentionDim &batch,
                                     int64_t query) {
  if (query >= step.query_count)
    return {};
  AttentionDim at = locate(step.queries, step.query_rank, query, batch);
  int64_t visible = step.keys.size;
  if (step.causal) {
    // Compared this way round, no offset overflows.
    int64_t offset = step.offset ? *step.offset : 0, own = at.position + step.shift + 1;
    visible = offset >= visible - own ? visible : offset <= -own ? 0 : own + offset;
  }
  return {at.q, at.mask, at.output, at.lse, visible};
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

// Keys from `end` on are not read: a cache may hold anything there.
template <class T>
__device__ void load_keys(const AttentionStep &step, const AttentionDim &batch, int64_t first,
                          int64_t end, Tile<T> k, Tile<T> v) {
  int rows = rows_before(end, first, k.rows);
  load_tile(k, step.k.data, rows, (int)step.depth,
            [&](int row) { return batch.k + (first + row) * step.keys.k; });
  load_tile(v, step.v.data, rows, (int)step.value_depth,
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
template <class Memory>
ShardcStatus plan_attention(const Gpu &gpu, const AttentionStep &step, Attention *work,
                            int *shared_bytes) {
  enum { MOST_ROWS = 64, MOST_DEPTH = 1 << 20 };
  auto padded = [](int64_t depth) {
    return (int)divide_up(smaller(depth, MOST_DEPTH), FRAGMENT) * FRAGMENT;
  };
  auto rows_for = [](int64_t count) {
    return power_of_two_for(larger(count, FRAGMENT), MOST_ROWS);
  };
  *work = {step, rows_for(step.query_count), rows_for(step.keys.size), padded(step.depth),
           padded(step.value_depth)};
  int64_t bytes;
  while ((bytes = Memory(*work, nullptr).allocator.bytes) > gpu.shared_bytes / 2 &&
         larger(work->query_rows, work->key_rows) > FRAGMENT)
    (work->key_rows >= work->query_rows ? work->key_rows : work->query_rows) /= 2;
  if (bytes > gpu.shared_bytes)
    return status_error("attention heads of %lld and %lld elements need %lld bytes of shared "
                        "memory, and this GPU has %d",
                        (long long)step.depth, (long long)step.value_depth, (long long)bytes,
                        gpu.shared_bytes);
  work->query_tiles = divide_up(step.query_count, work->query_rows);
  work->key_tiles = divide_up(step.keys.size, work->key_rows);
  *shared_bytes = (int)bytes;
  return nullptr;
}
