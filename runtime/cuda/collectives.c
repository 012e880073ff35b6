// Turns collectives into NCCL calls, with kernels before and after them. They all run on the
// exchange queue, after the steps that precede them. The compute queue waits for one at once, or
// else at its `wait` step.
#include "runtime/cuda/algorithms.h"
#include "runtime/cuda/backend.h"
#include "runtime/cuda/handshake.h"

enum { MOST_TRANSFERS = 128 }; // in one NCCL group

static ShardcStatus run_stage(GroupLaunch *launch, ActiveTransfer *actives, int count,
                              TransferStage stage) {
  for (ActiveTransfer *active = actives; active < actives + count; active++)
    if (active->algorithm->stages[stage])
      TRY(active->algorithm->stages[stage](active));
  return copies_flush(launch->queue, &launch->copies);
}

static ShardcStatus run_stage_as_group(GroupLaunch *launch, ActiveTransfer *actives, int count,
                                       TransferStage stage) {
  if (launch->members == 1)
    return NULL;
  TRY(peers_begin_group(launch->rank));
  return peers_end_group(launch->rank, launch->queue->stream,
                         run_stage(launch, actives, count, stage));
}

static ShardcStatus queue_launch(ShardcRank *rank, Queue *queue, const Transfer *transfers,
                                 int transfer_count) {
  const AxisList *axes = &transfers->group;
  GroupLaunch launch = {rank, queue, axes, axes_ranks(axes), axes_position(axes, rank->index)};
  if (launch.members > 1)
    TRY(communicator_of(rank, axes, &launch.communicator));
  ActiveTransfer actives[MOST_TRANSFERS];
  int count = 0;
  for (const Transfer *transfer = transfers; transfer < transfers + transfer_count; transfer++) {
    if (transfer->exchange.kind == COLLECTIVE_ALL_REDUCE &&
        (launch.members == 1 || transfer->source_elements == 0))
      TRY(queue_copy(queue, transfer->target, transfer->source,
                     transfer->source_elements * transfer->element_bytes));
    else
      actives[count++] = (ActiveTransfer){choose_algorithm(&launch, transfer), transfer, &launch};
  }
  TRY(run_stage(&launch, actives, count, STAGE_PREPARE));
  TRY(run_stage_as_group(&launch, actives, count, STAGE_POST));
  TRY(run_stage(&launch, actives, count, STAGE_FINISH));
  return run_stage_as_group(&launch, actives, count, STAGE_POST_AGAIN);
}

// Neighbouring transfers over the same axes share their launches.
static ShardcStatus queue_transfers(ShardcRank *rank, Queue *queue, const CollectiveStep *step) {
  for (int first = 0, count; first < step->count; first += count) {
    const Transfer *transfers = step->transfers + first;
    for (count = 1; first + count < step->count && count < MOST_TRANSFERS; count++)
      if (!axes_equal(&transfers[count].group, &transfers->group))
        break;
    TRY(queue_launch(rank, queue, transfers, count));
    queue_reset_scratch(queue);
  }
  return NULL;
}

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
