// What the doubles share, and the devices themselves.
#include "test/cuda/emulator/emulator.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace emulator {

static thread_local int device_of_thread, open_ranges;

static void print(const char *prefix, const char *format, va_list values) {
  char text[1024];
  vsnprintf(text, sizeof text, format, values);
  fprintf(stderr, "%s: %s\n", prefix, text);
}

void violation(const char *format, ...) {
  va_list values;
  va_start(values, format);
  print("emulator", format, values);
  va_end(values);
  abort();
}

std::unique_lock<std::recursive_mutex> enter() {
  static std::recursive_mutex lock;
  return std::unique_lock(lock);
}

bool reversed() {
  static const char *const order = getenv("SHARDC_EMULATOR_ORDER");
  return order && strcmp(order, "reverse") == 0;
}

int current_device() {
  return device_of_thread;
}

void note(const char *format, ...) {
  static const bool logging = getenv("SHARDC_EMULATOR_LOG");
  if (!logging || current_device() != 0)
    return;
  va_list values;
  va_start(values, format);
  print("log", format, values);
  va_end(values);
}

void block_until(const std::function<bool()> &done) {
  auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!done()) {
    require(std::chrono::steady_clock::now() < limit, "a blocking call waits for another rank");
    usleep(200);
  }
}

static int device_count() {
  const char *count = getenv("SHARDC_EMULATOR_DEVICES");
  return count ? (int)strtol(count, nullptr, 10) : 8;
}

size_t type_bytes(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

double load_float(cudaDataType type, const void *data, int64_t index) {
  if (type == CUDA_R_64F)
    return static_cast<const double *>(data)[index];
  if (type == CUDA_R_16BF)
    return (float)static_cast<const __nv_bfloat16 *>(data)[index];
  if (type == CUDA_R_16F)
    return (float)static_cast<const __half *>(data)[index];
  return static_cast<const float *>(data)[index];
}

void store_float(cudaDataType type, void *data, int64_t index, double wide) {
  auto value = (float)wide;
  if (type == CUDA_R_64F)
    static_cast<double *>(data)[index] = wide;
  else if (type == CUDA_R_16BF)
    static_cast<__nv_bfloat16 *>(data)[index] = value;
  else if (type == CUDA_R_16F)
    static_cast<__half *>(data)[index] = value;
  else
    static_cast<float *>(data)[index] = value;
}

} // namespace emulator

using namespace emulator;

cudaError_t cudaGetDeviceCount(int *count) {
  if (device_count() == 0)
    return cudaErrorInsufficientDriver; // like the real one, it leaves the count unwritten
  *count = device_count();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count())
    return cudaErrorInvalidDevice;
  device_of_thread = device;
  return cudaSuccess;
}

// An H100, but with so few multiprocessors that small tests fill it.
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
  case cudaDevAttrMultiProcessorCount:
    *value = 4;
    break;
  case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    *value = MAX_SHARED_BYTES;
    break;
  case cudaDevAttrComputeCapabilityMajor:
    *value = 9;
    break;
  default:
    violation("device attribute %d is not emulated", attribute);
  }
  return cudaSuccess;
}

int nvtxRangePushA(const char *name) {
  require(open_ranges == 0, "the NVTX range of an earlier step is still open");
  note("range %s", name);
  return open_ranges++;
}

int nvtxRangePop() {
  require(open_ranges > 0, "no NVTX range is open");
  return --open_ranges;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaErrorInsufficientDriver:
    return "CUDA driver version is insufficient for CUDA runtime version";
  case cudaErrorMemoryAllocation:
    return "out of memory";
  case cudaErrorInvalidDevice:
    return "invalid device ordinal";
  default:
    return "emulated error";
  }
}
