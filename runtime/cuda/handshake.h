// In each piece of a session's work, such as a call or a load, the ranks exchange one message on
// the host: before the first collective, or else at the end. It tells them whether any rank has
// refused the work, while no collective is queued yet that could hang. A failure after the
// handshake, other than a bad index, has to abort the communicators.
#pragma once

#include "runtime/cuda/gpu.h"

// What a rank remembers of a call. All 0 for other work.
typedef struct {
  int64_t signature;   // of the function and the sizes
  bool is_warm;        // it has made a call with that signature
  bool is_known;       // and one with these buffers
  int64_t captured_in; // the call that made its graph, or 0
} Proposal;

// Keeps of the proposal only what is true on all ranks. Within one piece of work, only the first
// call does anything.
SHARDC_MUST_USE ShardcStatus handshake(ShardcRank *rank, Proposal *proposal);
// The entry of the transport table that ends the work.
ShardcStatus handshake_finish(ShardcRank *rank);
