// NCCL's communicators, and the deadline on everything that waits for another rank.
//
// NCCL has no timeout. So the communicators are non-blocking, the host polls, and at the deadline
// it aborts them, which also ends their kernels. From then on the session refuses calls.
#pragma once

#include "runtime/cuda/rendezvous.h"

// Entries of the transport table.
ShardcStatus communicators_join(ShardcRank *rank);
void communicators_leave(ShardcRank *rank);

// Whether the rank has joined a mesh of several.
static inline bool has_peers(const ShardcRank *rank) {
  return rank->transport != NULL;
}

// The communicator of the ranks that differ from this one only on `axes`, numbered by
// axes_position. The first request for it is collective over the whole mesh.
SHARDC_MUST_USE ShardcStatus communicator_of(ShardcRank *rank, const AxisList *axes,
                                             ncclComm_t *communicator);

// Being in progress counts as success.
SHARDC_MUST_USE ShardcStatus nccl_status(ncclResult_t result, const char *call);
#define NCCL_TRY(call) TRY(nccl_status(call, #call))

// Surround a group of calls, which all ranks must do equally often. The end takes the calls'
// outcome, and returns once the group is on `stream`.
//
// Allocating and loading kernels can wait for any GPU of the process, with no deadline, and so for
// a collective that in turn waits for this thread. Unless the call is warm, and will do neither, a
// group therefore starts only when all threads have come to it, and is waited for.
SHARDC_MUST_USE ShardcStatus peers_begin_group(ShardcRank *rank);
SHARDC_MUST_USE ShardcStatus peers_end_group(ShardcRank *rank, cudaStream_t stream,
                                             ShardcStatus status);
SHARDC_MUST_USE ShardcStatus peers_wait_for_stream(ShardcRank *rank, cudaStream_t stream);

// Both gather a small record from every rank into peers_records. The first takes device memory and
// follows the queued work; the second takes host memory and waits.
SHARDC_MUST_USE ShardcStatus peers_queue_gather(ShardcRank *rank, const void *own, int bytes);
SHARDC_MUST_USE ShardcStatus peers_gather(ShardcRank *rank, const void *own, int bytes);
const void *peers_records(const ShardcRank *rank);

// Gives up the communicators, if they are not already given up. Not during a capture.
void peers_abort(ShardcRank *rank);
