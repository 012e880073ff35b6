// Attention with a running softmax. When there are too few queries to fill the GPU, as in decoding,
// several blocks split the keys that are in sight, and a second kernel merges their statistics.
#include "runtime/cuda/kernels/attention.cuh"

namespace {

enum { MOST_SPLITS = 64, MAX = 0, SUM = 1, VALUES = 2 };

template <class T> struct Memory {
  TileAllocator<T> allocator;
  Query *queries;
  Tile<T> q, k, v, weights;
  Tile<float> scores, output;

  __host__ __device__ Memory(const Attention &work, unsigned char *shared)
      : allocator{shared}, queries(allocator.template array<Query>(work.query_rows)),
        q(allocator.template tile<T>(work.query_rows, work.depth)),
        k(allocator.template tile<T>(work.key_rows, work.depth)),
        v(allocator.template tile<T>(work.key_rows, work.value_depth)),
        weights(allocator.template tile<T>(work.query_rows, work.key_rows)),
        scores(allocator.template tile<float>(work.query_rows, work.key_rows)),
        output(allocator.template tile<float>(work.query_rows, work.value_depth)) {}
};

// Stores one field of a query's (max, sum, weighted values...) in the form that the step asks for.
__device__ void store_field(const AttentionStep &step, const Query &query, int field, float max,
                            float sum, float value) {
  if (step.stats)
    static_cast<float *>(step.output.data)[query.output + field] = value;
  else if (field >= VALUES)
    store_float(step.output, query.output + field - VALUES, sum == 0 ? 0 : value / sum);
  else if (field == MAX && step.lse)
    step.lse[query.lse] = attention_lse(max, sum);
}

// The record of one split for a query, which is counted over all batches.
__device__ float *split_record(const Attention &work, int64_t query, int split) {
  return work.scratch + (query * work.splits + split) * (VALUES + work.step.value_depth);
}

// Turns a tile of products into weights, and rescales the running sums to the new maximum.
template <class T>
__device__ void update_softmax(const Attention &work, const Memory<T> &memory, int64_t first_key,
                               float &max, float &sum) {
  QueryLanes own(work);
  Query query = memory.queries[own.row];
  float new_max = max, added = 0;
  for (int key = own.lane; key < work.key_rows; key += own.count) {
    float &score = memory.scores.at(own.row, key);
    score = masked_score(work.step, query, first_key + key, score).value;
    new_max = fmaxf(new_max, score);
  }
  new_max = max_lanes(new_max, own.count);
  float base = exp_shift(new_max), rescale = __expf(max - base);
  for (int key = own.lane; key < work.key_rows; key += own.count) {
    float weight = __expf(memory.scores.at(own.row, key) - base);
    memory.weights.at(own.row, key) = weight;
    added += weight;
  }
  sum = sum * rescale + sum_lanes(added, own.count);
  max = new_max;
  if (rescale != 1)
    for (int column = own.lane; column < work.value_depth; column += own.count)
      memory.output.at(own.row, column) *= rescale;
}

template <class Tiles>
__global__ void __launch_bounds__(BLOCK, 2) attend_kernel(const __grid_constant__ Attention work) {
  const AttentionStep &step = work.step;
  Memory<typename Tiles::T> memory(work, Tiles::memory(work));
  float ceiling = hidden_ceiling(work);
  QueryTile tile = open_query_tile(work, ceiling, memory.queries);
  int64_t visible = farthest(work, memory.queries, &Query::visible);
  load_tile(memory.q, step.q, tile.count, (int)step.depth,
            [&](int row) { return memory.queries[row].q; });
  clear_tile(memory.output);
  __syncthreads();

  QueryLanes own(work);
  float max = -INFINITY, sum = 0;
  for (int64_t first_key = (int64_t)blockIdx.y * work.key_rows; first_key < tile.end;
       first_key += work.splits * work.key_rows) {
    if (first_key >= visible) { // Only keys that a finite mask hides are left.
      if (own.lane == 0)
        drop_weightless_keys(memory.queries[own.row], ceiling, max);
      __syncthreads();
      if (first_key >= farthest(work, memory.queries, &Query::end))
        break;
    }
    load_keys(step, tile.batch, first_key, tile.end, memory.k, memory.v);
    __syncthreads();
    multiply<PLAIN, TRANSPOSED, ASSIGN>(memory.scores, memory.q, memory.k);
    __syncthreads();
    update_softmax(work, memory, first_key, max, sum);
    __syncthreads();
    multiply<PLAIN, PLAIN, ACCUMULATE>(memory.output, memory.weights, memory.v);
    __syncthreads();
  }

  if (own.row >= tile.count)
    return;
  for (int field = own.lane; field < VALUES + step.value_depth; field += own.count) {
    float value = field == MAX   ? max
                  : field == SUM ? sum
                                 : memory.output.at(own.row, field - VALUES);
    if (work.splits > 1)
      split_record(work, tile.first + own.row, (int)blockIdx.y)[field] = value;
    else
      store_field(step, memory.queries[own.row], field, max, sum, value);
  }
}

__global__ void merge_splits_kernel(const __grid_constant__ Attention work) {
  const AttentionStep &step = work.step;
  int64_t query = global_thread() / (VALUES + step.value_depth);
  auto field = (int)(global_thread() % (VALUES + step.value_depth));
  if (query >= step.batch_count * step.query_count)
    return;
  float max = -INFINITY, sum = 0, value = 0;
  for (int split = 0; split < work.splits; split++)
    max = fmaxf(max, split_record(work, query, split)[MAX]);
  for (int split = 0; split < work.splits; split++) {
    const float *record = split_record(work, query, split);
    float rescale = __expf(record[MAX] - exp_shift(max));
    sum += record[SUM] * rescale;
    value += record[field] * rescale;
  }
  AttentionDim batch = attention_batch(&step, query / step.query_count);
  store_field(step, locate_query(step, batch, query % step.query_count), field, max, sum,
              field == MAX ? max : value);
}

__device__ float squared_length(Buffer rows, int64_t first, int64_t depth) {
  float square = 0;
  for (int64_t at = first; at < first + depth; at++)
    square += load_float(rows, at) * load_float(rows, at);
  return square;
}

// Each block is one warp, and each thread takes whole rows.
__global__ void lengths_kernel(const __grid_constant__ Attention work) {
  const AttentionStep &step = work.step;
  AttentionDim batch = attention_batch(&step, blockIdx.x);
  int64_t first = blockIdx.y * WARP + threadIdx.x;
  float queries = 0, keys = 0;
  for (int64_t row = first; row < step.query_count; row += WARP * WARP)
    queries =
        fmaxf(queries, squared_length(step.q, attention_query(&step, batch, row).q, step.depth));
  for (int64_t row = first; row < step.keys.size; row += WARP * WARP)
    keys = fmaxf(keys, squared_length(step.k, batch.k + row * step.keys.k, step.depth));
  Floats<2> squares = {max_lanes(queries, WARP), max_lanes(keys, WARP)};
  if (threadIdx.x == 0)
    work.squares[(int64_t)blockIdx.x * WARP + blockIdx.y] = squares;
}

template <class Tiles> ShardcStatus attend(ShardcRank *rank, Attention work) {
  Gpu &gpu = *gpu_of(rank);
  const AttentionStep &step = work.step;
  TRY(measure_lengths(rank, &work));
  int64_t blocks = step.batch_count * work.query_tiles;
  int64_t to_fill = 2 * gpu.multiprocessors / larger(blocks, 1);
  work.splits = (int)larger(smaller(smaller(to_fill, work.key_tiles), MOST_SPLITS), 1);
  Grid grid = {blocks};
  grid.layers = work.splits;
  if (work.splits == 1)
    return Tiles::launch(rank, attend_kernel<Tiles>, grid, work);

  int64_t fields = step.batch_count * step.query_count * (VALUES + step.value_depth);
  TRY(queue_scratch(rank, &gpu.compute, fields * work.splits * (int64_t)sizeof(float),
                    reinterpret_cast<void **>(&work.scratch)));
  TRY(Tiles::launch(rank, attend_kernel<Tiles>, grid, work));
  return launch(gpu.compute, merge_splits_kernel, grid_for(fields), work);
}

} // namespace

ShardcStatus measure_lengths(ShardcRank *rank, Attention *work) {
  if (work->step.hidden != HIDDEN_BIASED)
    return nullptr;
  Queue &queue = gpu_of(rank)->compute;
  int64_t batches = work->step.batch_count;
  TRY(queue_scratch(rank, &queue, batches * WARP * (int64_t)sizeof *work->squares,
                    reinterpret_cast<void **>(&work->squares)));
  Grid grid = {batches, WARP};
  grid.layers = WARP;
  return launch(queue, lengths_kernel, grid, *work);
}

static ShardcStatus cuda_attention(ShardcRank *rank, const AttentionStep *step) {
  return with_tiling<Memory>(*gpu_of(rank), *step, [&](auto tiles, const Attention &work) {
    return attend<decltype(tiles)>(rank, work);
  });
}

REGISTER_KERNEL(attention, AttentionStep, cuda_attention);
