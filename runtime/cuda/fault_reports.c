#include "runtime/cuda/fault_reports.h"

#include "runtime/cuda/communicators.h"
#include "runtime/cuda/kernels/kernels.h"

// A check for faults costs a launch, a collective and a wait, so loops do it only now and then.
enum { CONDITIONS_PER_CHECK = 16 };

ShardcStatus queue_fault_reports(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  TRY(gpu_join_queues(gpu));
  TRY(collect_faults(gpu, rank->call.function->step_count));
  if (world_failed(rank->world))
    return status_error("a step has failed"); // that step's message is the one reported
  if (has_peers(rank))
    return peers_queue_gather(rank, gpu->report, sizeof *gpu->report);
  return CUDA_STATUS(cudaMemcpyAsync(gpu->host_report, gpu->report, sizeof *gpu->report,
                                     cudaMemcpyDeviceToHost, gpu->compute.stream));
}

void fail_if_reported(ShardcRank *rank) {
  const FaultReport *reports = has_peers(rank) ? peers_records(rank) : gpu_of(rank)->host_report;
  for (int other = 0; other < mesh_ranks(rank->world); other++)
    if (reports[other].fault.raised) {
      gpu_of(rank)->failed_together = true;
      rank_fail(&(ShardcRank){rank->world, other}, &rank->call.function->steps[reports[other].step],
                status_of_fault(&reports[other].fault));
      return;
    }
}

ShardcStatus look_for_faults(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  if (++gpu->conditions_read % CONDITIONS_PER_CHECK)
    return NULL;
  TRY(queue_fault_reports(rank));
  TRY(queue_wait(rank, &gpu->compute));
  fail_if_reported(rank);
  return NULL;
}
