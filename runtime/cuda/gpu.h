// A rank's GPU: its streams, its scratch memory, and how the host waits for it.
#pragma once

#include <cuda_runtime_api.h>
#include <jansson.h>
#include <math.h>
#include <string.h>

// The .cu files reach the rest of the runtime through this header, which gives it C linkage.
#ifdef __cplusplus
extern "C" {
#endif

#include "runtime/core/combine.h"
#include "runtime/core/registry.h"
#include "runtime/geometry/util.h"

// Temporary memory for the work of one stream. Graphs keep its addresses, so it only ever grows.
typedef struct ScratchBlock {
  struct ScratchBlock *next;
  char *memory;
  int64_t bytes, used;
} ScratchBlock;

typedef struct {
  cudaStream_t stream;
  ScratchBlock *scratch;
} Queue;

// The first bad index of a call.
typedef struct {
  int64_t step;
  ShardcFault fault;
} FaultReport;

typedef struct {
  int ordinal;
  int multiprocessors;
  int shared_bytes; // the most that a block can have

  Queue compute;
  Queue exchange; // all collectives, so that every rank runs them in one order
  // `compute` follows this stream at the start of each piece of work, and nothing else is queued on
  // it. It may be one that cannot be captured, or cudaStreamPerThread, which would be another
  // stream to the thread that launches NCCL's kernels.
  Queue caller;
  bool capturing;
  // A call is being queued that all ranks have made before, so it allocates and loads nothing.
  bool is_warm;
  int steps_ahead;                      // queued since the host last waited
  int64_t conditions_read;              // in the current call
  bool in_range;                        // of NVTX
  bool handshake_done, failed_together; // in the current work

  int most_steps;        // of any function
  cudaEvent_t handover;  // from one queue to the other
  cudaEvent_t *finished; // by step: the end of a collective that is waited for later
  bool exchanging;       // `compute` has not waited for all of `exchange`

  ShardcFault *faults;      // on the device, one for each step
  FaultReport *report;      // on the device
  FaultReport *host_report; // pinned

  cudaLibrary_t generated;
  cudaKernel_t *kernels;
  void **kernel_arguments;
  struct cublasLtContext *blas;
  struct Replays *replays;
} Gpu;

static inline Gpu *gpu_of(const ShardcRank *rank) {
  return (Gpu *)rank->device;
}

static inline int mesh_ranks(const World *world) {
  return world->library->info.ranks;
}

static inline int step_index(const ShardcRank *rank) {
  return (int)(rank->step - rank->call.function->steps);
}

static inline ShardcFault *step_fault(const ShardcRank *rank) {
  return gpu_of(rank)->faults + step_index(rank);
}

// `call` names what failed, up to its first parenthesis.
SHARDC_MUST_USE ShardcStatus cuda_status(cudaError_t error, const char *call);
#define CUDA_STATUS(call) cuda_status(call, #call)
#define CUDA_TRY(call) TRY(cuda_status(call, #call))

// Each of these queues nothing for 0 bytes.
SHARDC_MUST_USE ShardcStatus queue_copy(Queue *queue, void *target, const void *source,
                                        int64_t bytes);
SHARDC_MUST_USE ShardcStatus queue_zero(Queue *queue, void *memory, int64_t bytes);
// Aligned to 256 bytes, and valid until the step ends. A step that has run before finds the same
// memory again, so that capture never allocates.
SHARDC_MUST_USE ShardcStatus queue_scratch(ShardcRank *rank, Queue *queue, int64_t bytes,
                                           void **memory);
void queue_reset_scratch(Queue *queue);
void queue_free_scratch(Queue *queue);

// Makes work that is queued on `later` from now on wait for all that is on `earlier` now.
SHARDC_MUST_USE ShardcStatus queue_follow(const Gpu *gpu, Queue *later, const Queue *earlier);
// Makes `compute` follow `exchange`.
SHARDC_MUST_USE ShardcStatus gpu_join_queues(Gpu *gpu);

// The NVTX range of a step. A step that fails leaves its range open.
void gpu_open_range(Gpu *gpu, const Step *step);
void gpu_close_range(Gpu *gpu);

// Waits until the queue is empty. With several ranks, the deadline applies.
SHARDC_MUST_USE ShardcStatus queue_wait(ShardcRank *rank, Queue *queue);
SHARDC_MUST_USE ShardcStatus gpu_wait(ShardcRank *rank); // both queues

#ifdef __cplusplus
}
#endif
