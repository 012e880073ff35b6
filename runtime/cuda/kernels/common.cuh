// What all kernels share: launches, element types, 16-byte accesses and reductions within a warp.
#pragma once

#include "runtime/core/elements.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/ops/vocabulary.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <type_traits>

enum { WARP = 32, BLOCK = 256, VECTOR_BYTES = 16 };
constexpr unsigned WHOLE_WARP = ~0U;

extern __shared__ __align__(32) unsigned char dynamic_shared[];

// ---- Launches

struct Grid {
  int64_t blocks;
  int threads = BLOCK;
  int shared_bytes = 0;
  int layers = 1; // of `blocks` blocks each, numbered by blockIdx.y
};

// One thread for each of `count` items.
inline Grid grid_for(int64_t count) {
  return {divide_up(count, BLOCK)};
}

__device__ inline int64_t global_thread() {
  return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

template <class... Parameters>
ShardcStatus launch(const Queue &queue, void (*kernel)(Parameters...), Grid grid,
                    std::common_type_t<Parameters>... parameters) {
  void *arguments[] = {&parameters...};
  if (grid.blocks == 0)
    return nullptr;
  REQUIRE(grid.blocks <= INT32_MAX, "%lld blocks are more than one launch can have",
          (long long)grid.blocks);
  dim3 blocks((unsigned)grid.blocks, (unsigned)grid.layers);
  return CUDA_STATUS(cudaLaunchKernel(kernel, blocks, dim3(grid.threads), arguments,
                                      (size_t)grid.shared_bytes, queue.stream));
}

// For a kernel that may need more shared memory than the 48 KiB that it gets unasked.
template <class... Parameters>
ShardcStatus launch_with_shared(const Gpu &gpu, void (*kernel)(Parameters...), Grid grid,
                                std::common_type_t<Parameters>... parameters) {
  if (grid.shared_bytes > 48 * 1024)
    CUDA_TRY(cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                                  cudaFuncAttributeMaxDynamicSharedMemorySize, gpu.shared_bytes));
  return launch(gpu.compute, kernel, grid, parameters...);
}

// The smallest power of two that is at least `count`, but no more than `most`.
inline int power_of_two_for(int64_t count, int most) {
  int power = 1;
  while (power < count && power < most)
    power *= 2;
  return power;
}

// ---- Element types

// Calls `visit` with a value of the C++ type.
template <class Visit> ShardcStatus with_float_type(DType type, Visit visit) {
  if (type == SHARDC_BF16)
    return visit(__nv_bfloat16());
  return type == SHARDC_F16 ? visit(__half()) : visit(float());
}

// For the few accesses that are not worth a kernel per type.
__device__ inline float load_float(Buffer buffer, int64_t index) {
  if (buffer.type == SHARDC_BF16)
    return static_cast<const __nv_bfloat16 *>(buffer.data)[index];
  if (buffer.type == SHARDC_F16)
    return static_cast<const __half *>(buffer.data)[index];
  return static_cast<const float *>(buffer.data)[index];
}

__device__ inline void store_float(Buffer buffer, int64_t index, float value) {
  if (buffer.type == SHARDC_BF16)
    static_cast<__nv_bfloat16 *>(buffer.data)[index] = value;
  else if (buffer.type == SHARDC_F16)
    static_cast<__half *>(buffer.data)[index] = value;
  else
    static_cast<float *>(buffer.data)[index] = value;
}

__device__ inline int64_t load_integer(Buffer buffer, int64_t index) {
  return integer_at(buffer.data, buffer.type, index);
}

// ---- Vectors

template <class T> constexpr int WIDTH = VECTOR_BYTES / sizeof(T);

// One element or a whole vector. As plain words, 16-bit elements take half as many registers.
template <class T, int N> struct Packed {
  static_assert(N == 1 || N == WIDTH<T>);
  std::conditional_t<N == 1, T, uint4> bits;
};

template <class T, int N> struct Elements {
  T at[N];
};

template <class To, class From> __device__ inline To bit_cast(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void *>(&to), &from, sizeof to);
  return to;
}

template <int N> struct Floats {
  float at[N];
};

template <class T, int N> __device__ inline Floats<N> widen(const Packed<T, N> &packed) {
  auto elements = bit_cast<Elements<T, N>>(packed);
  Floats<N> values;
#pragma unroll
  for (int i = 0; i < N; i++)
    values.at[i] = elements.at[i];
  return values;
}

// One instruction rounds two values.
__device__ inline void narrow_pair(__nv_bfloat16 *to, const float *from) {
  __nv_bfloat162 pair = __floats2bfloat162_rn(from[0], from[1]);
  to[0] = pair.x;
  to[1] = pair.y;
}

__device__ inline void narrow_pair(__half *to, const float *from) {
  __half2 pair = __floats2half2_rn(from[0], from[1]);
  to[0] = pair.x;
  to[1] = pair.y;
}

__device__ inline void narrow_pair(float *to, const float *from) {
  to[0] = from[0];
  to[1] = from[1];
}

template <class T, int N> __device__ inline Packed<T, N> narrow(const Floats<N> &values) {
  Elements<T, N> elements;
  if constexpr (N == 1) {
    elements.at[0] = values.at[0];
  } else {
#pragma unroll
    for (int i = 0; i < N; i += 2)
      narrow_pair(elements.at + i, values.at + i);
  }
  return bit_cast<Packed<T, N>>(elements);
}

// Up to N elements from any address: one access if they are all there and aligned. The rest are 0.
template <int N, class T>
__device__ inline Packed<T, N> load_packed(const T *from, int64_t available = N) {
  if (available >= N && (uintptr_t)from % sizeof(Packed<T, N>) == 0)
    return *reinterpret_cast<const Packed<T, N> *>(from);
  Elements<T, N> elements;
#pragma unroll
  for (int i = 0; i < N; i++)
    elements.at[i] = i < available ? from[i] : T(0.0F);
  return bit_cast<Packed<T, N>>(elements);
}

// To aligned global memory. nvcc would split a plain assignment into four stores.
template <int N, class T> __device__ inline void store_aligned(T *to, const Packed<T, N> &packed) {
  if constexpr (N == 1)
    *to = packed.bits;
  else
    __stwb(reinterpret_cast<uint4 *>(to), packed.bits);
}

// Up to N elements, to any address in global memory.
template <int N, class T>
__device__ inline void store_packed(T *to, const Packed<T, N> &packed, int64_t room = N) {
  if (room >= N && (uintptr_t)to % sizeof(Packed<T, N>) == 0) {
    store_aligned(to, packed);
    return;
  }
  auto elements = bit_cast<Elements<T, N>>(packed);
#pragma unroll
  for (int i = 0; i < N; i++)
    if (i < room)
      to[i] = elements.at[i];
}

// The widest access, up to 16 bytes, that divides all the addresses and sizes or-ed into `bits`.
inline int unit_dividing(uint64_t bits) {
  bits |= VECTOR_BYTES;
  return (int)(bits & -bits);
}

// Calls `visit` with a value of a type that has `bytes` bytes.
template <class Visit> __device__ inline void with_unit(int bytes, Visit visit) {
  if (bytes == 16)
    visit(uint4());
  else if (bytes == 8)
    visit(uint64_t());
  else if (bytes == 4)
    visit(uint32_t());
  else if (bytes == 2)
    visit(uint16_t());
  else
    visit(uint8_t());
}

// ---- Reductions

// Merges within each aligned group of `lanes` lanes, a power of two. The whole warp must call it.
template <int N, class Merge>
__device__ inline Floats<N> merge_lanes(Floats<N> own, int lanes, Merge merge) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    Floats<N> other;
#pragma unroll
    for (int i = 0; i < N; i++)
      other.at[i] = __shfl_xor_sync(WHOLE_WARP, own.at[i], distance);
    own = merge(own, other);
  }
  return own;
}

__device__ inline float sum_lanes(float own, int lanes) {
  auto add = [](Floats<1> a, Floats<1> b) { return Floats<1>{a.at[0] + b.at[0]}; };
  return merge_lanes(Floats<1>{own}, lanes, add).at[0];
}

__device__ inline float max_lanes(float own, int lanes) {
  auto max = [](Floats<1> a, Floats<1> b) { return Floats<1>{fmaxf(a.at[0], b.at[0])}; };
  return merge_lanes(Floats<1>{own}, lanes, max).at[0];
}

// Merges two (count, mean, sum of squared deviations).
__device__ inline Floats<3> merge_moments(Floats<3> a, Floats<3> b) {
  float count = a.at[0] + b.at[0];
  if (a.at[0] == 0 || b.at[0] == 0)
    return a.at[0] == 0 ? b : a;
  float shift = b.at[1] - a.at[1], share = b.at[0] / count;
  return {count, a.at[1] + shift * share, a.at[2] + b.at[2] + shift * shift * a.at[0] * share};
}

// ---- Indices

// Whether `index` is in the whole vocabulary. If not, a strict one raises the fault.
__device__ inline bool check_index(const VocabularyShard &vocabulary, int64_t index,
                                   ShardcFault *fault) {
  if (index >= 0 && index < vocabulary.whole)
    return true;
  if (vocabulary.strict &&
      atomicExch(reinterpret_cast<unsigned long long *>(&fault->raised), 1) == 0) {
    fault->index = index;
    fault->bound = vocabulary.whole;
  }
  return false;
}
