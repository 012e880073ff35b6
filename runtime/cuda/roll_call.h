// Each piece of a session's work has one roll call, before its first collective or else at its end.
// There the ranks learn whether one of them has refused the work, while nothing is queued that they
// could disagree on. Any later failure, but a bad index, costs the communicators.
#pragma once

#include "runtime/cuda/gpu.h"

// What a rank remembers of a call. All 0 for other work.
typedef struct {
  int64_t signature;   // of the function and the sizes
  bool is_warm;        // it has made a call with that signature
  bool is_known;       // and one with these buffers
  int64_t captured_in; // the call that made its graph, or 0
} Proposal;

// Narrows the proposal to what holds on all ranks. It does nothing the second time.
SHARDC_MUST_USE ShardcStatus roll_call(ShardcRank *rank, Proposal *proposal);
// The entry of the transport table that ends the work.
ShardcStatus roll_call_finish(ShardcRank *rank);
