// Stands in for CUDA's <mma.h>. Which lane holds which element of a fragment is unspecified, so
// here one lane holds them all.
#pragma once

#include "test/cuda/emulator/prelude.h"

#include <type_traits>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };

constexpr int SIDE = 16;

template <class Use, int M, int N, int K, class T, class Layout = void> struct fragment {
  static_assert(M == SIDE && N == SIDE && K == SIDE);
  float values[SIDE][SIDE];
};

using Sums = fragment<accumulator, SIDE, SIDE, SIDE, float>;

// Each operation needs the whole warp. Returns whether this lane does the work.
inline bool converge() {
  __syncwarp();
  return threadIdx.x % emulator::WARP_LANES == 7;
}

template <class T, class Visit>
void for_each_element(T *memory, unsigned stride, bool by_rows, Visit visit) {
  emulator::require((uintptr_t)memory % 32 == 0, "a wmma tile is not aligned to 32 bytes");
  emulator::require(stride * sizeof(T) % 16 == 0, "a wmma stride is not a multiple of 16 bytes");
  if (converge())
    for (unsigned row = 0; row < SIDE; row++)
      for (unsigned column = 0; column < SIDE; column++)
        visit(row, column, memory[by_rows ? row * stride + column : column * stride + row]);
}

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, SIDE, SIDE, SIDE, T, Layout> &to, const T *memory,
                      unsigned stride) {
  for_each_element(memory, stride, std::is_same_v<Layout, row_major>,
                   [&](unsigned row, unsigned column, T value) { to.values[row][column] = value; });
}

inline void load_matrix_sync(Sums &to, const float *memory, unsigned stride, layout_t layout) {
  for_each_element(memory, stride, layout == mem_row_major,
                   [&](unsigned row, unsigned column, float x) { to.values[row][column] = x; });
}

inline void store_matrix_sync(float *memory, const Sums &from, unsigned stride, layout_t layout) {
  for_each_element(memory, stride, layout == mem_row_major,
                   [&](unsigned row, unsigned column, float &x) { x = from.values[row][column]; });
}

inline void fill_fragment(Sums &sums, float value) {
  for (auto &row : sums.values)
    for (float &element : row)
      element = value;
}

template <class T, class LayoutA, class LayoutB>
void mma_sync(Sums &d, const fragment<matrix_a, SIDE, SIDE, SIDE, T, LayoutA> &a,
              const fragment<matrix_b, SIDE, SIDE, SIDE, T, LayoutB> &b, const Sums &c) {
  if (!converge())
    return;
  for (int row = 0; row < SIDE; row++)
    for (int column = 0; column < SIDE; column++) {
      float sum = c.values[row][column];
      for (int k = 0; k < SIDE; k++)
        sum += a.values[row][k] * b.values[k][column];
      d.values[row][column] = sum;
    }
}

} // namespace nvcuda::wmma
