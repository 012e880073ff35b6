#include "runtime/cuda/handshake.h"

#include "runtime/cuda/communicators.h"

#include <stdio.h>

typedef struct {
  Proposal proposal;
  char refusal[MOST_RECORD_BYTES - sizeof(Proposal)]; // or empty
} HandshakeMessage;

static ShardcStatus compare_messages(const HandshakeMessage *all, int ranks, Proposal *agreed) {
  for (int other = 0; other < ranks; other++)
    REQUIRE(!all[other].refusal[0], "rank %d has failed: %s", other, all[other].refusal);
  for (int other = 0; other < ranks; other++) {
    const Proposal *proposal = &all[other].proposal;
    REQUIRE(proposal->signature == all->proposal.signature,
            "rank %d makes another call than rank 0, or has other sizes", other);
    agreed->is_warm &= proposal->is_warm;
    agreed->is_known &= proposal->is_known;
    if (proposal->captured_in != all->proposal.captured_in)
      agreed->captured_in = 0;
  }
  return NULL;
}

ShardcStatus handshake(ShardcRank *rank, Proposal *proposal) {
  Gpu *gpu = gpu_of(rank);
  if (!has_peers(rank) || gpu->handshake_done)
    return NULL;
  gpu->handshake_done = true;
  HandshakeMessage own = {*proposal};
  ShardcStatus failure = __atomic_load_n(&rank->world->failure, __ATOMIC_ACQUIRE);
  if (failure)
    snprintf(own.refusal, sizeof own.refusal, "%s", shardc_status_message(failure));
  TRY(status_within(peers_gather(rank, &own, sizeof own), "rank %d, before its first collective",
                    rank->index));
  ShardcStatus status = compare_messages(peers_records(rank), mesh_ranks(rank->world), proposal);
  gpu->failed_together = status != NULL;
  return status;
}

ShardcStatus handshake_finish(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  if (gpu->handshake_done && world_failed(rank->world) && !gpu->failed_together)
    peers_abort(rank);
  ShardcStatus status = handshake(rank, &(Proposal){0});
  gpu->handshake_done = gpu->failed_together = false;
  return status;
}
