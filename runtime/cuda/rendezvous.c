#include "runtime/cuda/rendezvous.h"

#include <sched.h>
#include <string.h>
#include <unistd.h>

// A sleep would add its own length to a short call, so a wait starts by only yielding. It must
// yield: NCCL launches each group from a new thread, which may have to share the waiter's core.
static const double YIELD_SECONDS = 5e-3;

ShardcStatus keep_waiting(const ShardcRank *rank, double start) {
  double waited = seconds_now() - start, timeout = rank->world->options.timeout_seconds;
  // Whatever made the other rank give up must be the first failure.
  REQUIRE(!__atomic_load_n(&rendezvous_of(rank)->abandoned, __ATOMIC_ACQUIRE) ||
              !world_failed(rank->world),
          "another rank has failed");
  REQUIRE(waited <= timeout, "timed out after %g s of waiting for the other ranks", timeout);
  if (waited > YIELD_SECONDS || rank->world->oversubscribed)
    usleep(waited > 100 * YIELD_SECONDS ? 1000 : 50);
  else
    sched_yield();
  return NULL;
}

ShardcStatus rendezvous_gather(const ShardcRank *rank, const void *own, int bytes, void *all) {
  RendezvousSlot *slots = rendezvous_of(rank)->slots,
                 *slot = &slots[rank->index - rank->world->first_rank];
  int64_t arrivals = slot->arrivals + 1;
  if (bytes)
    memcpy(slot->records[arrivals % 2], own, (size_t)bytes);
  __atomic_store_n(&slot->arrivals, arrivals, __ATOMIC_RELEASE);
  double start = seconds_now();
  for (int other = 0; other < rank->world->rank_count; other++) {
    while (__atomic_load_n(&slots[other].arrivals, __ATOMIC_ACQUIRE) < arrivals)
      TRY(keep_waiting(rank, start));
    if (bytes)
      memcpy((char *)all + other * bytes, slots[other].records[arrivals % 2], (size_t)bytes);
  }
  return NULL;
}
