#include "runtime/cuda/collectives.h"

#include "runtime/cuda/handshake.h"
#include "runtime/cuda/transfers.h"

static ShardcStatus mark_end(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  cudaEvent_t *event = &gpu->finished[step_index(rank)];
  if (!*event)
    CUDA_TRY(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
  return CUDA_STATUS(cudaEventRecord(*event, gpu->exchange.stream));
}

ShardcStatus cuda_collective(ShardcRank *rank, const CollectiveStep *step) {
  Gpu *gpu = gpu_of(rank);
  TRY(handshake(rank, &(Proposal){0}));
  TRY(queue_follow(gpu, &gpu->exchange, &gpu->compute));
  gpu->exchanging = true;
  TRY(queue_transfers(rank, &gpu->exchange, step));
  bool is_async = rank->step && json_is_true(json_object_get(rank->step->attributes, "async"));
  return is_async ? mark_end(rank) : gpu_join_queues(gpu);
}

ShardcStatus cuda_wait(ShardcRank *rank) {
  const Gpu *gpu = gpu_of(rank);
  json_t *launch = json_object_get(rank->step->attributes, "launch");
  json_int_t index = json_is_integer(launch) ? json_integer_value(launch) : -1;
  if (index < 0 || index >= step_index(rank) || !gpu->finished[index])
    return status_error("no collective is running that this step could wait for");
  return CUDA_STATUS(cudaStreamWaitEvent(gpu->compute.stream, gpu->finished[index], 0));
}
