// A kernel that meets a bad index notes it on the device and goes on. The ranks exchange these
// notes at the end of a call and within its loops. Any note fails the call on all ranks, and
// leaves the session usable. All ranks must call these functions at the same point.
#pragma once

#include "runtime/cuda/gpu.h"

// Queues the copy to the host of every rank's report, and clears the notes.
SHARDC_MUST_USE ShardcStatus queue_fault_reports(ShardcRank *rank);
// Fails the call if any report has a fault. The copy must have arrived.
void fail_if_reported(ShardcRank *rank);
// Runs after each condition step, since a bad index could keep a loop going for ever.
SHARDC_MUST_USE ShardcStatus look_for_faults(ShardcRank *rank);
