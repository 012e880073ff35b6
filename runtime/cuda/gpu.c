#include "runtime/cuda/gpu.h"

#include "runtime/cuda/communicators.h"

#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

enum { SCRATCH_ALIGNMENT = 256, SMALLEST_SCRATCH_BLOCK = 1 << 16 };

ShardcStatus cuda_status(cudaError_t error, const char *call) {
  REQUIRE(error == cudaSuccess, "%.*s failed: %s", (int)strcspn(call, "("), call,
          cudaGetErrorString(error));
  return NULL;
}

ShardcStatus queue_copy(Queue *queue, void *target, const void *source, int64_t bytes) {
  if (bytes && target != source)
    CUDA_TRY(
        cudaMemcpyAsync(target, source, (size_t)bytes, cudaMemcpyDeviceToDevice, queue->stream));
  return NULL;
}

ShardcStatus queue_zero(Queue *queue, void *memory, int64_t bytes) {
  if (bytes)
    CUDA_TRY(cudaMemsetAsync(memory, 0, (size_t)bytes, queue->stream));
  return NULL;
}

static ShardcStatus add_scratch_block(ShardcRank *rank, ScratchBlock **end, int64_t bytes) {
  // Allocation may wait for the device, and would do so with no deadline.
  TRY(gpu_wait(rank));
  ScratchBlock *block;
  ALLOCATE(rank, block, 1);
  TRY(status_within(CUDA_STATUS(cudaMalloc((void **)&block->memory, (size_t)bytes)),
                    "%lld bytes of scratch memory", (long long)bytes));
  block->bytes = bytes;
  *end = block;
  return NULL;
}

ShardcStatus queue_scratch(ShardcRank *rank, Queue *queue, int64_t bytes, void **memory) {
  bytes = round_up(bytes, SCRATCH_ALIGNMENT);
  int64_t new_bytes = larger(bytes, SMALLEST_SCRATCH_BLOCK);
  ScratchBlock **block = &queue->scratch;
  for (; *block && (*block)->used + bytes > (*block)->bytes; block = &(*block)->next)
    if ((*block)->bytes < bytes) // sizes that creep upwards must not take a block each
      new_bytes = larger(new_bytes, (*block)->bytes * 3 / 2);
  if (!*block)
    TRY(add_scratch_block(rank, block, new_bytes));
  *memory = (*block)->memory + (*block)->used;
  (*block)->used += bytes;
  return NULL;
}

void queue_reset_scratch(Queue *queue) {
  for (ScratchBlock *block = queue->scratch; block; block = block->next)
    block->used = 0;
}

void queue_free_scratch(Queue *queue) {
  for (ScratchBlock *block = queue->scratch; block; block = block->next)
    cudaFree(block->memory);
}

ShardcStatus queue_follow(const Gpu *gpu, Queue *later, const Queue *earlier) {
  CUDA_TRY(cudaEventRecord(gpu->handover, earlier->stream));
  return CUDA_STATUS(cudaStreamWaitEvent(later->stream, gpu->handover, 0));
}

ShardcStatus gpu_join_queues(Gpu *gpu) {
  if (!gpu->exchanging)
    return NULL;
  gpu->exchanging = false;
  return queue_follow(gpu, &gpu->compute, &gpu->exchange);
}

void gpu_open_range(Gpu *gpu, const Step *step) {
  char name[256];
  snprintf(name, sizeof name, "%s %s", step->name, step->location ? step->location : "");
  nvtxRangePushA(name);
  gpu->in_range = true;
}

void gpu_close_range(Gpu *gpu) {
  if (gpu->in_range)
    nvtxRangePop();
  gpu->in_range = false;
}

ShardcStatus queue_wait(ShardcRank *rank, Queue *queue) {
  gpu_of(rank)->steps_ahead = 0;
  if (has_peers(rank))
    return peers_wait_for_stream(rank, queue->stream);
  return CUDA_STATUS(cudaStreamSynchronize(queue->stream));
}

ShardcStatus gpu_wait(ShardcRank *rank) {
  TRY(queue_wait(rank, &gpu_of(rank)->exchange));
  return queue_wait(rank, &gpu_of(rank)->compute);
}
