#include "runtime/cuda/transfers.h"

#include "runtime/cuda/algorithms.h"

enum { MOST_TRANSFERS = 128 }; // in one NCCL group

static ShardcStatus run_stage(GroupLaunch *launch, ActiveTransfer *actives, int count,
                              TransferStage stage) {
  for (ActiveTransfer *active = actives; active < actives + count; active++)
    if (active->algorithm->stages[stage])
      TRY(active->algorithm->stages[stage](launch, active));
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
    int element_bytes = dtype_bytes(transfer->exchange.from->type);
    if (transfer->exchange.kind == COLLECTIVE_ALL_REDUCE &&
        (launch.members == 1 || transfer->source_elements == 0))
      TRY(queue_copy(queue, transfer->target, transfer->source,
                     transfer->source_elements * element_bytes));
    else
      actives[count++] =
          (ActiveTransfer){choose_algorithm(&launch, transfer), transfer, element_bytes};
  }
  TRY(run_stage(&launch, actives, count, STAGE_PREPARE));
  TRY(run_stage_as_group(&launch, actives, count, STAGE_POST));
  TRY(run_stage(&launch, actives, count, STAGE_FINISH));
  return run_stage_as_group(&launch, actives, count, STAGE_POST_AGAIN);
}

ShardcStatus queue_transfers(ShardcRank *rank, Queue *queue, const CollectiveStep *step) {
  for (int first = 0, count; first < step->count; first += count) {
    const Transfer *transfers = step->transfers + first;
    for (count = 1; first + count < step->count && count < MOST_TRANSFERS; count++)
      if (!same_axes(&transfers[count].group, &transfers->group))
        break;
    TRY(queue_launch(rank, queue, transfers, count));
    queue_reset_scratch(queue);
  }
  return NULL;
}
