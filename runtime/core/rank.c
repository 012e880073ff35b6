#include "runtime/core/backend.h"

#include <inttypes.h>

void rank_run_entry(ShardcRank *rank) {
  const ShardcLibrary *library = rank->library;
  rank->stats = (ShardcStats){0};
  rank->has_called = true;
  library->model->entries[rank->call.function - library->functions](rank);
}

int64_t call_signature(const ShardcRank *rank) {
  uint64_t hash = (uint64_t)(rank->call.function - rank->library->functions);
  for (int i = 0; i < rank->library->info.size_count; i++)
    hash = hash * 0x9e3779b97f4a7c15 + (uint64_t)rank->call.sizes[i];
  return (int64_t)(hash % INT64_MAX) + 1;
}

void *rank_tensor_data(const ShardcRank *rank, const Tensor *tensor) {
  switch (tensor->space) {
  case SPACE_INPUT:
    return (char *)rank->call.inputs[tensor->at] + tensor->offset;
  case SPACE_OUTPUT:
    return (char *)rank->call.outputs[tensor->at] + tensor->offset;
  case SPACE_PARAMETER:
    return (char *)rank->parameters[tensor->at] + tensor->offset;
  case SPACE_ARENA:
    return rank->arena + tensor->at + tensor->offset;
  default:
    return rank->constants + tensor->at + tensor->offset;
  }
}

void rank_fail(ShardcRank *rank, const Step *step, ShardcStatus status) {
  if (step)
    status = status_within(status, "%s%s%s on rank %d", step->location ? step->location : "",
                           step->location ? ": " : "", step->name, rank->index);
  ShardcStatus none = NULL;
  if (status && !__atomic_compare_exchange_n(&rank->world->failure, &none, status, false,
                                             __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    shardc_status_free(status);
}

ShardcStatus status_of_fault(const ShardcFault *fault) {
  REQUIRE(!fault->raised, "index %" PRId64 " is out of range for a dimension of size %" PRId64,
          fault->index, fault->bound);
  return NULL;
}
