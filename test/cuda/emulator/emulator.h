// Test doubles of cudart, cuBLASLt and NCCL, which run device code on the host.
//
// They are as unkind as the documentation allows. Work is queued and runs only when the host waits
// for it, device memory is unmapped whenever its device is not running, and fresh memory holds NaN.
// A broken contract prints "emulator: ..." and aborts.
//
//   SHARDC_EMULATOR_ORDER=reverse   runs streams, blocks, warps and lanes last to first. A missing
//                                   event or barrier gives wrong values in one of the two orders.
//   SHARDC_EMULATOR_DEVICES=N       the number of GPUs, 8 by default
//   SHARDC_EMULATOR_MEMORY=BYTES    the largest allocation that succeeds
//   SHARDC_EMULATOR_PTXAS=sm_90     has ptxas assemble a model's PTX, and refuses register spills
//   SHARDC_EMULATOR_NCCL=22602      the version that NCCL reports
//   SHARDC_EMULATOR_LOG=1           prints device 0's graphs, NCCL groups, NVTX ranges and
//   downloads
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

namespace emulator {

[[noreturn]] void violation(const char *format, ...) __attribute__((format(printf, 1, 2)));

template <class... Values> void require(bool holds, const char *format, Values... values) {
  if (holds)
    return;
  if constexpr (sizeof...(values) == 0)
    violation("%s", format);
  else
    violation(format, values...);
}

// Every entry point holds this one lock, so device code never runs on two host threads at once.
std::unique_lock<std::recursive_mutex> enter();
bool reversed();
int current_device();
void note(const char *format, ...) __attribute__((format(printf, 1, 2))); // for the log
// For a call that has no deadline of its own. The lock must not be held.
void block_until(const std::function<bool()> &done);

inline bool overlap(const void *x, size_t x_bytes, const void *y, size_t y_bytes) {
  return (uintptr_t)x < (uintptr_t)y + y_bytes && (uintptr_t)y < (uintptr_t)x + x_bytes;
}

// memory.cpp
void require_device_range(const void *start, size_t bytes, const char *what);
void set_running(int device, bool running);

// streams.cpp. Work returns false while it waits for another rank, and is then tried again.
using Work = std::function<bool()>;
void enqueue(cudaStream_t stream, Work work);
bool is_capturing(cudaStream_t stream);
void require_no_capture(const char *call);
void finish_device();
// Keeps `resource` for as long as the graph that `stream` is capturing, if any, exists.
void retain_in_graph(cudaStream_t stream, std::shared_ptr<void> resource);

// threads.cpp
enum { WARP_LANES = 32, MAX_BLOCK_THREADS = 1024, MAX_SHARED_BYTES = 227 * 1024 };
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &kernel);
void block_barrier();
// Waits for the lanes of `mask`, and returns the value that lane `source` passed.
uint32_t warp_exchange(uint32_t mask, uint32_t value, int source);

// launch.cpp
cudaError_t launch(const void *function, dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream, std::function<void()> kernel);

// Elements of the floating-point types, by way of f32.
size_t type_bytes(cudaDataType type);
double load_float(cudaDataType type, const void *data, int64_t index);
void store_float(cudaDataType type, void *data, int64_t index, double value);

} // namespace emulator

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
extern unsigned char dynamic_shared[];
