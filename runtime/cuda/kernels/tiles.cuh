// Matrices in shared memory, and their products: on tensor cores for 16-bit types, and in exact f32
// otherwise. A whole block calls each function; none of them has a barrier.
#pragma once

#include "runtime/cuda/kernels/common.cuh"

#include <mma.h>

enum { FRAGMENT = 16 }; // every side of a tile is a multiple of this

template <class T> struct Tile {
  T *data;
  int rows, columns, stride;

  __device__ T &at(int row, int column) const {
    return data[row * stride + column];
  }
};

// Hands out the memory of a block that computes in T. On the host it only measures.
template <class T> struct TileAllocator {
  unsigned char *memory;
  int64_t bytes = 0;

  template <class Element> __host__ __device__ Element *array(int64_t count) {
    int64_t start = bytes;
    bytes += (count * (int64_t)sizeof(Element) + 31) / 32 * 32;
#ifdef __CUDA_ARCH__
    __builtin_assume(memory != nullptr); // or nvcc loses track of which memory it is
#endif
    return memory ? reinterpret_cast<Element *>(memory + start) : nullptr;
  }

  // The padding keeps a column out of a single bank. Tensor cores need it to be 16 bytes.
  template <class Element> __host__ __device__ Tile<Element> tile(int rows, int columns) {
    int stride = columns + (std::is_same_v<T, float> ? 1 : WIDTH<Element>);
    return {array<Element>((int64_t)rows * stride), rows, columns, stride};
  }
};

// Fills the tile with `rows` rows of `columns` elements, and the rest with zeros. Row r starts at
// offset_of(r). A tile of f32 takes any float type; the others take their own.
template <class T, class Offset>
__device__ void load_tile(Tile<T> tile, Buffer source, int rows, int columns, Offset offset_of) {
  constexpr int W = std::is_same_v<T, float> ? 1 : WIDTH<T>;
  int per_row = tile.columns / W;
  for (int item = (int)threadIdx.x; item < tile.rows * per_row; item += BLOCK) {
    int row = item / per_row, column = item % per_row * W;
    bool exists = row < rows && column < columns;
    int64_t at = exists ? offset_of(row) + column : 0;
    if constexpr (W == 1)
      tile.at(row, column) = exists ? load_float(source, at) : 0;
    else
      *reinterpret_cast<Packed<T, W> *>(&tile.at(row, column)) =
          load_packed<W>(static_cast<const T *>(source.data) + at, exists ? columns - column : 0);
  }
}

// Calls visit(row, column) for that much of a tile, with neighbouring threads side by side.
template <class Visit> __device__ void for_each_element(int rows, int columns, Visit visit) {
  for (int item = (int)threadIdx.x; item < rows * columns; item += BLOCK)
    visit(item / columns, item % columns);
}

__device__ inline void clear_tile(Tile<float> tile) {
  for (int item = (int)threadIdx.x; item < tile.rows * tile.stride; item += BLOCK)
    tile.data[item] = 0;
}

enum Side { PLAIN, TRANSPOSED };
enum Update { ASSIGN, ACCUMULATE };

template <Side SIDE, class T> __device__ T &element_of(Tile<T> tile, int row, int column) {
  return SIDE == TRANSPOSED ? tile.at(column, row) : tile.at(row, column);
}

// One warp computes the fragment of c at (row, column).
template <Side A, Side B, Update UPDATE, class T>
__device__ void multiply_fragment(Tile<float> c, Tile<T> a, Tile<T> b, int row, int column,
                                  int depth) {
  using namespace nvcuda::wmma;
  using LayoutA = std::conditional_t<A == TRANSPOSED, col_major, row_major>;
  using LayoutB = std::conditional_t<B == TRANSPOSED, col_major, row_major>;
  fragment<accumulator, FRAGMENT, FRAGMENT, FRAGMENT, float> sums;
  if (UPDATE == ACCUMULATE)
    load_matrix_sync(sums, &c.at(row, column), c.stride, mem_row_major);
  else
    fill_fragment(sums, 0.0F);
  for (int k = 0; k < depth; k += FRAGMENT) {
    fragment<matrix_a, FRAGMENT, FRAGMENT, FRAGMENT, T, LayoutA> left;
    fragment<matrix_b, FRAGMENT, FRAGMENT, FRAGMENT, T, LayoutB> right;
    load_matrix_sync(left, &element_of<A>(a, row, k), a.stride);
    load_matrix_sync(right, &element_of<B>(b, k, column), b.stride);
    mma_sync(sums, left, right, sums);
  }
  store_matrix_sync(&c.at(row, column), sums, c.stride, mem_row_major);
}

template <Side A, Side B, Update UPDATE>
__device__ void multiply_fragment(Tile<float> c, Tile<float> a, Tile<float> b, int row, int column,
                                  int depth) {
  constexpr int ROWS = 2, COLUMNS = 4; // of a lane, which lie this far apart:
  constexpr int DOWN = FRAGMENT / ROWS, ACROSS = FRAGMENT / COLUMNS;
  row += (int)threadIdx.x % WARP / ACROSS;
  column += (int)threadIdx.x % ACROSS;
  float sums[ROWS * COLUMNS] = {};
  for (int k = 0; k < depth; k++) {
#pragma unroll
    for (int i = 0; i < ROWS * COLUMNS; i++)
      sums[i] += element_of<A>(a, row + i / COLUMNS * DOWN, k) *
                 element_of<B>(b, k, column + i % COLUMNS * ACROSS);
  }
#pragma unroll
  for (int i = 0; i < ROWS * COLUMNS; i++) {
    float &element = c.at(row + i / COLUMNS * DOWN, column + i % COLUMNS * ACROSS);
    element = UPDATE == ACCUMULATE ? element + sums[i] : sums[i];
  }
}

// c = a b, or c += a b.
template <Side A, Side B, Update UPDATE, class T>
__device__ void multiply(Tile<float> c, Tile<T> a, Tile<T> b) {
  int across = c.columns / FRAGMENT, count = c.rows / FRAGMENT * across;
  for (int index = (int)threadIdx.x / WARP; index < count; index += BLOCK / WARP)
    multiply_fragment<A, B, UPDATE>(c, a, b, index / across * FRAGMENT, index % across * FRAGMENT,
                                    A == TRANSPOSED ? a.rows : a.columns);
}
