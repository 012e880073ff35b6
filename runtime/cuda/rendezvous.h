// What the ranks of one process share, and how they wait for each other on the host.
#pragma once

#include "runtime/cuda/gpu.h"

#include <nccl.h>

enum { MOST_RECORD_BYTES = 256 };

typedef struct {
  int64_t arrivals;                   // accessed atomically
  char records[2][MOST_RECORD_BYTES]; // of even and odd arrivals
} RendezvousSlot;

typedef struct {
  ncclUniqueId id;
  bool abandoned;        // a rank has given up its communicators; accessed atomically
  RendezvousSlot *slots; // one for each rank of this process
} Rendezvous;

static inline Rendezvous *rendezvous_of(const ShardcRank *rank) {
  return rank->world->transport;
}

// Pauses between two polls of a wait that began at `start`. Fails after the timeout, or once
// another rank has given up.
SHARDC_MUST_USE ShardcStatus keep_waiting(const ShardcRank *rank, double start);
// Waits for this process's other ranks, and gathers a record of `bytes`, perhaps 0, from each.
SHARDC_MUST_USE ShardcStatus rendezvous_gather(const ShardcRank *rank, const void *own, int bytes,
                                               void *all);
