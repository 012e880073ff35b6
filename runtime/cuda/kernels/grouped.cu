// Grouped products. One kernel lists the rows group by group, and the next multiplies tiles of
// them. The host never learns the groups' sizes: it launches as many blocks as any routing could
// need.
#include "runtime/cuda/kernels/tiles.cuh"
#include "runtime/ops/grouped.h"

namespace {

enum { SIDE = 64, DEPTH = 32 }; // of a tile of the result, and of the factors' tiles

// Group g has the rows order[starts[g]] to order[starts[g + 1] - 1]. Those of no group follow.
struct RowList {
  int64_t *starts, *order;
};

__device__ int64_t local_group(const GroupedStep &step, int64_t row) {
  uint64_t group = (uint64_t)load_integer(step.groups, row) - (uint64_t)step.first_group;
  return group < (uint64_t)step.group_count ? (int64_t)group : step.group_count;
}

// A block lists one group. Its threads take runs of rows, which keeps them in order.
__global__ void list_rows_kernel(GroupedStep step, RowList list) {
  auto *earlier = reinterpret_cast<int64_t *>(dynamic_shared), *own = earlier + BLOCK;
  int64_t group = blockIdx.x, run = (step.rows + BLOCK - 1) / BLOCK;
  int64_t first = threadIdx.x * run, end = first + run < step.rows ? first + run : step.rows;
  earlier[threadIdx.x] = own[threadIdx.x] = 0;
  for (int64_t row = first; row < end; row++) {
    earlier[threadIdx.x] += local_group(step, row) < group;
    own[threadIdx.x] += local_group(step, row) == group;
  }
  __syncthreads();
  int64_t place = 0;
  for (unsigned thread = 0; thread < BLOCK; thread++)
    place += earlier[thread] + (thread < threadIdx.x ? own[thread] : 0);
  if (threadIdx.x == 0) {
    list.starts[group] = place;
    if (group == step.group_count)
      list.starts[group + 1] = step.rows;
  }
  for (int64_t row = first; row < end; row++)
    if (local_group(step, row) == group)
      list.order[place++] = row;
}

template <class T> struct ProductTiles {
  Tile<float> sums;
  Tile<T> lhs, rhs;
  int bytes;

  // A factor's tile is SIDE x DEPTH if its rows run along the contraction, else DEPTH x SIDE.
  __host__ __device__ ProductTiles(unsigned char *memory, bool lhs_is_along, bool rhs_is_along) {
    TileAllocator<T> allocator = {memory};
    sums = allocator.template tile<float>(SIDE, SIDE);
    lhs = allocator.template tile<T>(lhs_is_along ? SIDE : DEPTH, lhs_is_along ? DEPTH : SIDE);
    rhs = allocator.template tile<T>(rhs_is_along ? SIDE : DEPTH, rhs_is_along ? DEPTH : SIDE);
    bytes = (int)allocator.bytes;
  }
};

__device__ int at_most(int64_t count, int most) {
  return count < most ? (int)count : most;
}

template <class T, Side RHS> __global__ void grouped_matmul_kernel(GroupedStep step, RowList list) {
  int64_t across = (step.n + SIDE - 1) / SIDE, column = blockIdx.x % across * SIDE;
  int64_t tile = blockIdx.x / across, group = 0, groups = step.group_count + !step.is_interior;
  for (; group < groups; group++) {
    int64_t count = (list.starts[group + 1] - list.starts[group] + SIDE - 1) / SIDE;
    if (tile < count)
      break;
    tile -= count;
  }
  if (group == groups)
    return;
  int64_t first = list.starts[group] + tile * SIDE, matrix = group * step.k * step.n;
  int rows = at_most(list.starts[group + 1] - first, SIDE),
      columns = at_most(step.n - column, SIDE);
  ProductTiles<T> tiles(dynamic_shared, true, RHS == TRANSPOSED);
  clear_tile(tiles.sums);
  for (int64_t at = 0; group < step.group_count && at < step.k; at += DEPTH) {
    int depth = at_most(step.k - at, DEPTH);
    __syncthreads();
    load_tile(tiles.lhs, step.lhs, rows, depth,
              [&](int row) { return list.order[first + row] * step.k + at; });
    if (RHS == TRANSPOSED)
      load_tile(tiles.rhs, step.rhs, columns, depth,
                [&](int row) { return matrix + (column + row) * step.k + at; });
    else
      load_tile(tiles.rhs, step.rhs, depth, columns,
                [&](int row) { return matrix + (at + row) * step.n + column; });
    __syncthreads();
    multiply<PLAIN, RHS, ACCUMULATE>(tiles.sums, tiles.lhs, tiles.rhs);
  }
  __syncthreads();
  for_each_element(rows, columns, [&](int i, int j) {
    store_float(step.result, list.order[first + i] * step.n + column + j, tiles.sums.at(i, j));
  });
}

template <class T> __global__ void grouped_outer_kernel(GroupedStep step, RowList list) {
  int64_t across = (step.n + SIDE - 1) / SIDE, down = (step.k + SIDE - 1) / SIDE;
  int64_t column = blockIdx.x % across * SIDE, top = blockIdx.x / across % down * SIDE;
  int64_t group = blockIdx.x / across / down, end = list.starts[group + 1];
  int rows = at_most(step.k - top, SIDE), columns = at_most(step.n - column, SIDE);
  ProductTiles<T> tiles(dynamic_shared, false, false);
  clear_tile(tiles.sums);
  for (int64_t at = list.starts[group]; at < end; at += DEPTH) {
    int depth = at_most(end - at, DEPTH);
    __syncthreads();
    load_tile(tiles.lhs, step.lhs, depth, rows,
              [&](int row) { return list.order[at + row] * step.k + top; });
    load_tile(tiles.rhs, step.rhs, depth, columns,
              [&](int row) { return list.order[at + row] * step.n + column; });
    __syncthreads();
    multiply<TRANSPOSED, PLAIN, ACCUMULATE>(tiles.sums, tiles.lhs, tiles.rhs);
  }
  __syncthreads();
  for_each_element(rows, columns, [&](int i, int j) {
    store_float(step.result, (group * step.k + top + i) * step.n + column + j, tiles.sums.at(i, j));
  });
}

ShardcStatus list_rows(ShardcRank *rank, const GroupedStep &step, RowList *list) {
  Queue *queue = &gpu_of(rank)->compute;
  int64_t bounds = step.group_count + 2;
  void *scratch;
  TRY(queue_scratch(rank, queue, (bounds + step.rows) * (int64_t)sizeof(int64_t), &scratch));
  *list = {static_cast<int64_t *>(scratch), static_cast<int64_t *>(scratch) + bounds};
  return launch(*queue, list_rows_kernel,
                {step.group_count + 1, BLOCK, 2 * BLOCK * sizeof(int64_t)}, step, *list);
}

ShardcStatus cuda_grouped_matmul(ShardcRank *rank, const GroupedStep *step) {
  RowList list;
  TRY(list_rows(rank, *step, &list));
  // Each group may end in a tile that is not full.
  int64_t tiles = smaller(step->rows, step->rows / SIDE + step->group_count + 1);
  return with_float_type(step->lhs.type, [&](auto element) {
    using T = decltype(element);
    Grid grid = {tiles * divide_up(step->n, SIDE), BLOCK,
                 ProductTiles<T>(nullptr, true, step->is_transposed).bytes};
    return launch(gpu_of(rank)->compute,
                  step->is_transposed ? grouped_matmul_kernel<T, TRANSPOSED>
                                      : grouped_matmul_kernel<T, PLAIN>,
                  grid, *step, list);
  });
}

ShardcStatus cuda_grouped_outer(ShardcRank *rank, const GroupedStep *step) {
  RowList list;
  TRY(list_rows(rank, *step, &list));
  return with_float_type(step->lhs.type, [&](auto element) {
    using T = decltype(element);
    Grid grid = {step->group_count * divide_up(step->k, SIDE) * divide_up(step->n, SIDE), BLOCK,
                 ProductTiles<T>(nullptr, false, false).bytes};
    return launch(gpu_of(rank)->compute, grouped_outer_kernel<T>, grid, *step, list);
  });
}

} // namespace

REGISTER_KERNEL(grouped_matmul, GroupedStep, cuda_grouped_matmul);
REGISTER_KERNEL(grouped_outer, GroupedStep, cuda_grouped_outer);
