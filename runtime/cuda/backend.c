// The CUDA back end's tables, and the life of a rank's GPU.
#include "runtime/cuda/backend.h"
#include "runtime/cuda/communicators.h"
#include "runtime/cuda/fault_reports.h"
#include "runtime/cuda/handshake.h"
#include "runtime/cuda/replay.h"

enum {
  OLDEST_CAPABILITY = 8,
  // A launch blocks, with no deadline, once a stream holds about a thousand.
  MOST_STEPS_AHEAD = 128,
};

// ---- Set-up

static ShardcStatus select_device(const Gpu *gpu) {
  return CUDA_STATUS(cudaSetDevice(gpu->ordinal));
}

static ShardcStatus enter(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  TRY(select_device(gpu));
  return queue_follow(gpu, &gpu->compute, &gpu->caller);
}

// This comes first when a session ends. The caller may have destroyed its stream by then.
static void leave(ShardcRank *rank) {
  if (gpu_of(rank))
    shardc_status_free(select_device(gpu_of(rank)));
  communicators_leave(rank);
}

static ShardcStatus read_limits(Gpu *gpu) {
  int capability;
  CUDA_TRY(cudaDeviceGetAttribute(&capability, cudaDevAttrComputeCapabilityMajor, gpu->ordinal));
  REQUIRE(capability >= OLDEST_CAPABILITY,
          "CUDA device %d has compute capability %d.x, and %d.0 or later is needed", gpu->ordinal,
          capability, OLDEST_CAPABILITY);
  CUDA_TRY(
      cudaDeviceGetAttribute(&gpu->multiprocessors, cudaDevAttrMultiProcessorCount, gpu->ordinal));
  return CUDA_STATUS(cudaDeviceGetAttribute(&gpu->shared_bytes,
                                            cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu->ordinal));
}

static ShardcStatus create_streams(Gpu *gpu, cudaStream_t given) {
  int least, greatest, callers;
  gpu->caller.stream = given ? given : cudaStreamLegacy;
  CUDA_TRY(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  CUDA_TRY(cudaStreamGetPriority(gpu->caller.stream, &callers));
  CUDA_TRY(cudaStreamCreateWithPriority(&gpu->compute.stream, cudaStreamNonBlocking, callers));
  CUDA_TRY(cudaStreamCreateWithPriority(&gpu->exchange.stream, cudaStreamNonBlocking, greatest));
  return CUDA_STATUS(cudaEventCreateWithFlags(&gpu->handover, cudaEventDisableTiming));
}

static ShardcStatus allocate(ShardcRank *rank, int64_t bytes, void **memory) {
  TRY(status_within(CUDA_STATUS(cudaMalloc(memory, (size_t)bytes)),
                    "allocating %lld bytes on CUDA device %d", (long long)bytes,
                    gpu_of(rank)->ordinal));
  return queue_zero(&gpu_of(rank)->compute, *memory, bytes);
}

static void release(void *memory, int64_t bytes) {
  (void)bytes;
  cudaFree(memory);
}

static ShardcStatus create_step_tables(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  const ShardcLibrary *library = rank->library;
  gpu->most_steps = 1;
  for (int i = 0; i < library->info.function_count; i++)
    gpu->most_steps = (int)larger(gpu->most_steps, library->functions[i].step_count);
  ALLOCATE(rank, gpu->finished, gpu->most_steps);
  TRY(allocate(rank, gpu->most_steps * (int64_t)sizeof *gpu->faults, (void **)&gpu->faults));
  TRY(allocate(rank, sizeof *gpu->report, (void **)&gpu->report));
  return CUDA_STATUS(cudaMallocHost((void **)&gpu->host_report, sizeof *gpu->host_report));
}

static ShardcStatus create(ShardcRank *rank) {
  const World *world = rank->world;
  Gpu *gpu;
  ALLOCATE(rank, gpu, 1);
  rank->device = gpu;
  gpu->ordinal = world->options.first_device + rank->index - world->first_rank;
  TRY(select_device(gpu));
  TRY(read_limits(gpu));
  TRY(create_streams(gpu, world->options.cuda_stream));
  TRY(create_step_tables(rank));
  TRY(matmul_open(gpu));
  return generated_load(rank);
}

static void destroy_streams(Gpu *gpu) {
  for (int i = 0; gpu->finished && i < gpu->most_steps; i++)
    if (gpu->finished[i])
      cudaEventDestroy(gpu->finished[i]);
  if (gpu->handover)
    cudaEventDestroy(gpu->handover);
  if (gpu->compute.stream)
    cudaStreamDestroy(gpu->compute.stream);
  if (gpu->exchange.stream)
    cudaStreamDestroy(gpu->exchange.stream);
}

static void destroy(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  if (!gpu)
    return;
  replays_destroy(gpu);
  queue_free_scratch(&gpu->compute);
  queue_free_scratch(&gpu->exchange);
  cudaFree(gpu->faults);
  cudaFree(gpu->report);
  cudaFreeHost(gpu->host_report);
  if (gpu->generated)
    cudaLibraryUnload(gpu->generated);
  matmul_close(gpu);
  destroy_streams(gpu);
}

// ---- Copies

// A copy of pageable memory would wait for the stream with no deadline; one of pinned memory would
// not wait at all.
static ShardcStatus copy_with_host(ShardcRank *rank, void *target, const void *source,
                                   int64_t bytes, enum cudaMemcpyKind kind) {
  Queue *queue = &gpu_of(rank)->compute;
  if (bytes == 0)
    return NULL;
  TRY(queue_wait(rank, queue));
  CUDA_TRY(cudaMemcpyAsync(target, source, (size_t)bytes, kind, queue->stream));
  return queue_wait(rank, queue);
}

static ShardcStatus upload(ShardcRank *rank, void *device, const void *host, int64_t bytes) {
  return copy_with_host(rank, device, host, bytes, cudaMemcpyHostToDevice);
}

static ShardcStatus download(ShardcRank *rank, void *host, const void *device, int64_t bytes) {
  return copy_with_host(rank, host, device, bytes, cudaMemcpyDeviceToHost);
}

static ShardcStatus copy(ShardcRank *rank, void *target, const void *source, int64_t bytes) {
  return queue_copy(&gpu_of(rank)->compute, target, source, bytes);
}

static ShardcStatus zero(ShardcRank *rank, void *memory, int64_t bytes) {
  return queue_zero(&gpu_of(rank)->compute, memory, bytes);
}

// ---- Steps

static ShardcStatus before_step(ShardcRank *rank) {
  gpu_open_range(gpu_of(rank), rank->step);
  queue_reset_scratch(&gpu_of(rank)->compute);
  return NULL;
}

static ShardcStatus after_step(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  gpu_close_range(gpu);
  if (gpu->capturing || world_failed(rank->world))
    return NULL;
  if (rank->step->is_condition)
    return look_for_faults(rank);
  bool is_far_ahead = has_peers(rank) && ++gpu->steps_ahead >= MOST_STEPS_AHEAD;
  return is_far_ahead || rank->world->options.trace ? queue_wait(rank, &gpu->compute) : NULL;
}

static DeviceKernel *find_kernel(const char *name) {
  return find_registered_kernel(name, 0);
}

static const Device device = {
    .create = create,
    .destroy = destroy,
    .enter = enter,
    .allocate = allocate,
    .release = release,
    .upload = upload,
    .download = download,
    .copy = copy,
    .zero = zero,
    .run = cuda_run,
    .before_step = before_step,
    .after_step = after_step,
    .find_kernel = find_kernel,
};

static const Transport transport = {
    .open = placement_open,
    .join = communicators_join,
    .leave = leave,
    .collective = cuda_collective,
    .wait = cuda_wait,
    .finish = handshake_finish,
};

const ShardcBackend shardc_cuda_backend = {"cuda", &device, &transport};
