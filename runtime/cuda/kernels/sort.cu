// A stable merge sort of indices in which every element finds its own place: first by counting
// within a run of one block, then by searching the neighbouring run. For a top-k, each run keeps
// only its first k.
#include "runtime/cuda/kernels/common.cuh"

namespace {

// Sorted runs of `length` elements. In `indices`, each run starts where its elements do.
struct Runs {
  int64_t length;
  int32_t *indices;
  int64_t row_stride;
};

__device__ uint64_t key_of(const ArgsortStep &step, int64_t row, int64_t column) {
  uint64_t key = sort_key(step.input.data, step.input.type, row * step.length + column);
  return step.descending ? ~key : key;
}

__device__ int64_t run_size(const ArgsortStep &step, int64_t start, int64_t length) {
  return step.length - start < length ? step.length - start : length;
}

__global__ void count_kernel(ArgsortStep step, Runs to, int64_t runs_per_row) {
  auto length = (int)to.length;
  int own_run = (int)threadIdx.x / length, own = (int)threadIdx.x % length;
  int64_t run = (int64_t)blockIdx.x * (BLOCK / length) + own_run;
  int64_t row = run / runs_per_row, start = run % runs_per_row * length;
  auto size = (int)run_size(step, start, length);
  bool active = own_run < BLOCK / length && row < step.rows && own < size;

  uint64_t *keys = reinterpret_cast<uint64_t *>(dynamic_shared) + own_run * length;
  if (active)
    keys[own] = key_of(step, row, start + own);
  __syncthreads();
  if (!active)
    return;
  int place = 0;
  for (int other = 0; other < size; other++)
    place += keys[other] < keys[own] || (keys[other] == keys[own] && other < own);
  if (place < step.kept)
    to.indices[row * to.row_stride + start + place] = (int32_t)(start + own);
}

__global__ void merge_kernel(ArgsortStep step, Runs from, Runs to) {
  int64_t row = global_thread() / step.length, column = global_thread() % step.length;
  int64_t run = column / from.length, own = column % from.length;
  if (row >= step.rows || own >= step.kept)
    return;
  const int32_t *indices = from.indices + row * from.row_stride;
  uint64_t key = key_of(step, row, indices[column]);

  // Equal keys of the earlier run come first.
  bool later = run % 2;
  int64_t other_start = (run ^ 1) * from.length;
  int64_t before = 0, end = run_size(step, other_start, from.length);
  for (end = end < step.kept ? end : step.kept; before < end;) {
    int64_t middle = (before + end) / 2;
    uint64_t other = key_of(step, row, indices[other_start + middle]);
    if (other < key || (later && other == key))
      before = middle + 1;
    else
      end = middle;
  }
  if (own + before < step.kept)
    to.indices[row * to.row_stride + run / 2 * to.length + own + before] = indices[column];
}

} // namespace

ShardcStatus cuda_argsort(ShardcRank *rank, const ArgsortStep *step) {
  REQUIRE(step->length <= INT32_MAX, "cannot sort %lld elements with i32 indices",
          (long long)step->length);
  Queue *queue = &gpu_of(rank)->compute;
  int64_t elements = step->rows * step->length;
  void *scratch = nullptr;
  if (step->length > BLOCK)
    TRY(queue_scratch(rank, queue, 2 * elements * (int64_t)sizeof(int32_t), &scratch));
  auto runs_of = [&](int64_t length, int pass) {
    if (length >= step->length)
      return Runs{length, step->result, step->kept};
    return Runs{length, static_cast<int32_t *>(scratch) + pass % 2 * elements, step->length};
  };

  Runs runs = runs_of(smaller(step->length, BLOCK), 0);
  int64_t runs_per_row = divide_up(step->length, runs.length);
  int64_t blocks = divide_up(step->rows * runs_per_row, BLOCK / runs.length);
  TRY(launch(*queue, count_kernel, {blocks, BLOCK, BLOCK * sizeof(uint64_t)}, *step, runs,
             runs_per_row));
  for (int pass = 1; runs.length < step->length; pass++) {
    Runs merged = runs_of(2 * runs.length, pass);
    TRY(launch(*queue, merge_kernel, grid_for(elements), *step, runs, merged));
    runs = merged;
  }
  return nullptr;
}

REGISTER_KERNEL(argsort, ArgsortStep, cuda_argsort);
