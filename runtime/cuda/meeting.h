// What the ranks of one process share, and how they wait for each other on the host.
#pragma once

#include "runtime/cuda/gpu.h"

#include <nccl.h>

enum { MOST_RECORD_BYTES = 256 };

typedef struct {
  int64_t arrivals;                   // accessed atomically
  char records[2][MOST_RECORD_BYTES]; // of even and odd arrivals
} Seat;

typedef struct {
  ncclUniqueId id;
  bool abandoned; // a rank has given up its communicators; accessed atomically
  Seat seats[];   // one for each rank of this process
} Meeting;

static inline Meeting *meeting_of(const ShardcRank *rank) {
  return rank->world->transport;
}

// Comes between two polls of a wait that began at `start`, and fails once it is time to give up.
SHARDC_MUST_USE ShardcStatus keep_waiting(const ShardcRank *rank, double start);
// Waits for this process's other ranks, and gathers a record of `bytes`, perhaps 0, from each.
SHARDC_MUST_USE ShardcStatus meet(const ShardcRank *rank, const void *own, int bytes, void *all);
