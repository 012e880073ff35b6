// Attention's gradients. One kernel owns a tile of queries and sums dq; a second owns a tile of
// keys and sums dk and dv. Both recompute the scores, which is the price of needing no atomics.
#include "runtime/cuda/kernels/attention.cuh"

namespace {

template <class T> struct Memory {
  TileAllocator<T> allocator;
  Query *queries;
  Tile<T> q, grad, k, v, weights, score_grads;
  Tile<float> scores, weight_grads;
  Tile<float> depth_sums; // dq or dk
  Tile<float> dv;

  __host__ __device__ Memory(const Attention &work, unsigned char *shared)
      : allocator{shared}, queries(allocator.template array<Query>(work.query_rows)),
        q(allocator.template tile<T>(work.query_rows, work.depth)),
        grad(allocator.template tile<T>(work.query_rows, work.value_depth)),
        k(allocator.template tile<T>(work.key_rows, work.depth)),
        v(allocator.template tile<T>(work.key_rows, work.value_depth)),
        weights(allocator.template tile<T>(work.query_rows, work.key_rows)),
        score_grads(allocator.template tile<T>(work.query_rows, work.key_rows)),
        scores(allocator.template tile<float>(work.query_rows, work.key_rows)),
        weight_grads(allocator.template tile<float>(work.query_rows, work.key_rows)),
        depth_sums(allocator.template tile<float>(
            work.query_rows > work.key_rows ? work.query_rows : work.key_rows, work.depth)),
        dv(allocator.template tile<float>(work.key_rows, work.value_depth)) {}
};

template <class T>
__device__ void load_queries(const AttentionStep &step, const Memory<T> &memory, int count) {
  load_tile(memory.q, step.q, count, (int)step.depth,
            [&](int row) { return memory.queries[row].q; });
  load_tile(memory.grad, step.grad, count, (int)step.value_depth,
            [&](int row) { return memory.queries[row].output; });
}

// From freshly loaded tiles, fills `weights` and `score_grads`, between barriers. `projection` is
// sum(output * grad) of the thread's query.
template <class T>
__device__ void differentiate_scores(const Attention &work, const Memory<T> &memory,
                                     int64_t first_key, float projection) {
  __syncthreads();
  multiply<PLAIN, TRANSPOSED, ASSIGN>(memory.scores, memory.q, memory.k);
  multiply<PLAIN, TRANSPOSED, ASSIGN>(memory.weight_grads, memory.grad, memory.v);
  __syncthreads();
  QueryLanes own(work);
  Query query = memory.queries[own.row];
  LogSumExp lse = query.end ? work.step.lse[query.lse] : LogSumExp{};
  for (int key = own.lane; key < work.key_rows; key += own.count) {
    Score score = masked_score(work.step, query, first_key + key, memory.scores.at(own.row, key));
    bool counts = score.value != -INFINITY;
    bool has_slope = counts && !(score.is_hidden && work.step.hidden == HIDDEN_FILLED);
    float weight = counts ? __expf(score.value - lse.value - lse.remainder) : 0;
    memory.weights.at(own.row, key) = weight;
    memory.score_grads.at(own.row, key) =
        has_slope ? weight * (memory.weight_grads.at(own.row, key) - projection) : 0;
  }
  __syncthreads();
}

template <class Tiles>
__global__ void __launch_bounds__(BLOCK, 1) query_kernel(const __grid_constant__ Attention work) {
  const AttentionStep &step = work.step;
  Memory<typename Tiles::T> memory(work, Tiles::memory(work));
  QueryTile tile = open_query_tile(work, hidden_ceiling(work), memory.queries);
  load_queries(step, memory, tile.count);
  Tile<float> dq = memory.depth_sums;
  dq.rows = work.query_rows;
  clear_tile(dq);
  __syncthreads();

  QueryLanes own(work);
  float projection = 0;
  for (int column = own.lane; own.row < tile.count && column < step.value_depth;
       column += own.count)
    projection += load_float(step.output, memory.queries[own.row].output + column) *
                  (float)memory.grad.at(own.row, column);
  projection = sum_lanes(projection, own.count);
  if (own.row < tile.count && own.lane == 0)
    work.scratch[tile.first + own.row] = projection;

  for (int64_t first_key = 0; first_key < tile.end; first_key += work.key_rows) {
    load_keys(step, tile.batch, first_key, tile.end, memory.k, memory.v);
    differentiate_scores(work, memory, first_key, projection);
    multiply<PLAIN, PLAIN, ACCUMULATE>(dq, memory.score_grads, memory.k);
    __syncthreads();
  }
  for_each_element(tile.count, (int)step.depth, [&](int row, int column) {
    store_float(step.dq, memory.queries[row].q + column, dq.at(row, column) * step.scale);
  });
}

template <class Tiles>
__global__ void __launch_bounds__(BLOCK, 1) key_kernel(const __grid_constant__ Attention work) {
  const AttentionStep &step = work.step;
  Memory<typename Tiles::T> memory(work, Tiles::memory(work));
  int64_t batch_index = blockIdx.x % step.batch_count;
  int64_t first_key = blockIdx.x / step.batch_count * work.key_rows;
  AttentionDim batch = attention_batch(&step, batch_index);
  load_keys(step, batch, first_key, step.keys.size, memory.k, memory.v);
  Tile<float> dk = memory.depth_sums;
  dk.rows = work.key_rows;
  clear_tile(dk);
  clear_tile(memory.dv);

  QueryLanes own(work);
  float ceiling = hidden_ceiling(work);
  const float *projections = work.scratch + batch_index * step.query_count;
  for (int64_t first_query = 0; first_query < step.query_count; first_query += work.query_rows) {
    if (locate_queries(work, batch, first_query, ceiling, memory.queries) <= first_key)
      continue;
    int count = rows_before(step.query_count, first_query, work.query_rows);
    load_queries(step, memory, count);
    differentiate_scores(work, memory, first_key,
                         own.row < count ? projections[first_query + own.row] : 0);
    multiply<TRANSPOSED, PLAIN, ACCUMULATE>(dk, memory.score_grads, memory.q);
    multiply<TRANSPOSED, PLAIN, ACCUMULATE>(memory.dv, memory.weights, memory.grad);
  }
  __syncthreads();
  int count = rows_before(step.keys.size, first_key, work.key_rows);
  for_each_element(count, (int)step.depth, [&](int row, int column) {
    store_float(step.dk, batch.k + (first_key + row) * step.keys.k + column,
                dk.at(row, column) * step.scale);
  });
  for_each_element(count, (int)step.value_depth, [&](int row, int column) {
    store_float(step.dv, batch.v + (first_key + row) * step.keys.v + column,
                memory.dv.at(row, column));
  });
}

template <class Tiles> ShardcStatus differentiate(ShardcRank *rank, Attention work) {
  int64_t batches = work.step.batch_count;
  work.is_backward = true;
  TRY(measure_lengths(rank, &work));
  TRY(queue_scratch(rank, &gpu_of(rank)->compute,
                    batches * work.step.query_count * (int64_t)sizeof(float),
                    reinterpret_cast<void **>(&work.scratch)));
  TRY(Tiles::launch(rank, query_kernel<Tiles>, {batches * work.query_tiles}, work));
  return Tiles::launch(rank, key_kernel<Tiles>, {batches * work.key_tiles}, work);
}

} // namespace

static ShardcStatus cuda_attention_backward(ShardcRank *rank, const AttentionStep *step) {
  return with_tiling<Memory>(*gpu_of(rank), *step, [&](auto tiles, const Attention &work) {
    return differentiate<decltype(tiles)>(rank, work);
  });
}

REGISTER_KERNEL(attention_backward, AttentionStep, cuda_attention_backward);
