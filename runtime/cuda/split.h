// Splits a communicator off the caller's, under the session's deadline.
//
// A split takes the blocking mode of its parent, and the caller's communicator may be a blocking
// one. ncclCommSplit then returns only when every rank has come, so a thread of its own calls it.
#pragma once

#include "runtime/cuda/rendezvous.h"

// Sets `copy` to a communicator with the ranks of `parent` and the settings of `config`.
SHARDC_MUST_USE ShardcStatus copy_communicator(const ShardcRank *rank, ncclComm_t parent,
                                               ncclConfig_t config, ncclComm_t *copy);
