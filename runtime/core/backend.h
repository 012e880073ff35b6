// The two tables that make a back end. The runtime ops check and bind each step; a device
// computes, and a transport communicates.
//
// Each rank of this process has a host thread of its own (the first has the caller's), and all
// functions that take a rank run on it. A device may queue its steps, in order. A status returned
// from a step gets the step's location and rank added, and ends the call on all ranks.
#pragma once

#include "runtime/core/rank.h"
#include "runtime/core/transfer.h"

typedef struct {
  bool host_memory; // the host can address what `allocate` returns

  ShardcStatus (*create)(ShardcRank *rank); // sets `rank->device`
  void (*destroy)(ShardcRank *rank);        // also after a failed `create`
  // Optional: precedes each later piece of work on the thread, which may have used another device.
  ShardcStatus (*enter)(ShardcRank *rank);

  // Zeroed, aligned to 64 bytes or more, and never of 0 bytes.
  ShardcStatus (*allocate)(ShardcRank *rank, int64_t bytes, void **memory);
  void (*release)(void *memory, int64_t bytes);
  // In order with the steps. On return the host memory is free to reuse, or holds the data.
  ShardcStatus (*upload)(ShardcRank *rank, void *device, const void *host, int64_t bytes);
  ShardcStatus (*download)(ShardcRank *rank, void *host, const void *device, int64_t bytes);
  ShardcStatus (*copy)(ShardcRank *rank, void *target, const void *source, int64_t bytes);
  ShardcStatus (*zero)(ShardcRank *rank, void *memory, int64_t bytes);

  // Does `rank->call` and waits for its end: by rank_run_entry, or by replaying what an earlier
  // rank_run_entry queued for the same function, sizes, inputs and outputs. The arena, the
  // constants and the parameters never move.
  ShardcStatus (*run)(ShardcRank *rank);
  // Optional: surround each step, collectives too. `rank->step` is the step.
  ShardcStatus (*before_step)(ShardcRank *rank);
  ShardcStatus (*after_step)(ShardcRank *rank);

  // Returns NULL if the device has no kernel of that name. See REGISTER_KERNEL.
  DeviceKernel *(*find_kernel)(const char *name);
} Device;

typedef struct Transport {
  // Optional. Sets `world->transport`. If the transport knows better (torchrun, the caller's
  // communicator), it also narrows `first_rank` and `rank_count`. It runs before any rank exists.
  ShardcStatus (*open)(World *world);
  // Optional. `join` runs on all ranks at once after every `create`, and sets `rank->transport`;
  // `leave` runs before `destroy`, even if `join` failed or never ran.
  ShardcStatus (*join)(ShardcRank *rank);
  void (*leave)(ShardcRank *rank);

  // A wait ends with an error after `options.timeout_seconds`, or once world_failed says so.
  // Outside a call (`rank->step` is NULL) the session uses collectives to gather whole tensors from
  // other processes, and then downloads the result.
  ShardcStatus (*collective)(ShardcRank *rank, const CollectiveStep *step);
  // Optional: runs a `wait` step, if `collective` may return before the data has arrived.
  ShardcStatus (*wait)(ShardcRank *rank);
  // Optional: ends each call or other work, failed or not, so that processes share a failure.
  ShardcStatus (*finish)(ShardcRank *rank);
  // Optional: readies the transport for more work, once all ranks have returned from a failure.
  void (*recover)(World *world);
} Transport;

struct ShardcBackend {
  const char *target;
  const Device *device;
  const Transport *transport;
};
