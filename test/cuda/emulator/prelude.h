// Included ahead of each .cu file, so that a host compiler builds it unchanged.
#pragma once

#define __host__
#define __device__
#define __global__
#define __shared__ // kernels declare only `extern __shared__`, which threads.cpp defines
#define __grid_constant__
#define __launch_bounds__(...)

#include "test/cuda/emulator/emulator.h"

#include <cuda_runtime.h>

#include <cmath>
#include <cstring>

#define __expf expf
#define __logf logf

using std::isnan;

inline void __syncthreads() {
  emulator::block_barrier();
}

inline void __syncwarp() {
  emulator::warp_exchange(~0U, 0, 0);
}

inline unsigned __float_as_uint(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
  int source = (int)(threadIdx.x % emulator::WARP_LANES) ^ distance;
  unsigned bits = emulator::warp_exchange(mask, __float_as_uint(value), source);
  memcpy(&value, &bits, sizeof bits);
  return value;
}

inline void __stwb(uint4 *address, uint4 value) {
  *address = value;
}

inline float rsqrtf(float value) {
  return 1 / sqrtf(value);
}

inline unsigned long long atomicExch(unsigned long long *address, unsigned long long value) {
  unsigned long long old = *address;
  *address = value;
  return old;
}

// The real call takes a kernel's parameter types from the binary; this one from its C++ type.
template <class... Parameters, size_t... Index>
std::function<void()> bind_arguments(void (*kernel)(Parameters...), void **arguments,
                                     std::index_sequence<Index...>) {
  return std::bind(kernel, *static_cast<Parameters *>(arguments[Index])...);
}

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  return emulator::launch(
      reinterpret_cast<const void *>(kernel), grid, block, shared_bytes, stream,
      bind_arguments(kernel, arguments, std::index_sequence_for<Parameters...>()));
}
