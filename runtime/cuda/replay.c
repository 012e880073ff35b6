#include "runtime/cuda/replay.h"

#include "runtime/cuda/communicators.h"
#include "runtime/cuda/fault_reports.h"
#include "runtime/cuda/handshake.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REPLAYS = 256, BUFFER_ALIGNMENT = 16 };

typedef struct {
  const Function *function; // NULL in a free entry
  int64_t sizes[MAX_SYMBOLS];
  void **buffers; // inputs, then outputs
  int64_t last_call;
  int64_t captured_in; // the call that made `graph`, or 0
  cudaGraphExec_t graph;
} Replay;

typedef struct Replays {
  int64_t calls;
  Replay entries[MOST_REPLAYS];
} Replays;

static void drop_graph(Replay *replay) {
  if (replay->graph)
    cudaGraphExecDestroy(replay->graph);
  replay->graph = NULL;
  replay->captured_in = 0;
}

static void forget(Replay *replay) {
  drop_graph(replay);
  free(replay->buffers);
  *replay = (Replay){0};
}

void replays_drop_graphs(Gpu *gpu) {
  for (int i = 0; gpu->replays && i < MOST_REPLAYS; i++)
    drop_graph(&gpu->replays->entries[i]);
}

void replays_destroy(Gpu *gpu) {
  for (int i = 0; gpu->replays && i < MOST_REPLAYS; i++)
    forget(&gpu->replays->entries[i]);
}

// ---- Remembering calls

static size_t pointer_bytes(const RankCall *call) {
  return (call->function->info->input_count + call->function->info->output_count) * sizeof(void *);
}

static ShardcStatus check_buffers(const ShardcRank *rank) {
  const ShardcFunctionInfo *function = rank->call.function->info;
  for (int i = 0; i < function->input_count + function->output_count; i++) {
    const ShardcTensorInfo *tensor = i < function->input_count
                                         ? &function->inputs[i]
                                         : &function->outputs[i - function->input_count];
    if (!rank->shard_shapes[tensor->layout].bytes)
      continue;
    const void *buffer = rank->call.inputs[i];
    struct cudaPointerAttributes place;
    CUDA_TRY(cudaPointerGetAttributes(&place, buffer));
    if (place.type != cudaMemoryTypeManaged &&
        (place.type != cudaMemoryTypeDevice || place.device != gpu_of(rank)->ordinal))
      return status_error("'%s' is not in the memory of CUDA device %d", tensor->name,
                          gpu_of(rank)->ordinal);
    if ((uintptr_t)buffer % BUFFER_ALIGNMENT)
      return status_error("'%s' is not aligned to %d bytes", tensor->name, BUFFER_ALIGNMENT);
  }
  return NULL;
}

static ShardcStatus remember(const ShardcRank *rank, Replay *replay) {
  const RankCall *call = &rank->call;
  TRY(check_buffers(rank));
  forget(replay);
  replay->buffers = malloc(pointer_bytes(call) + 1);
  if (!replay->buffers)
    return status_no_memory();
  memcpy(replay->buffers, call->inputs, pointer_bytes(call));
  memcpy(replay->sizes, call->sizes, sizeof replay->sizes);
  replay->function = call->function;
  return NULL;
}

// Finds the call's entry, or makes one in place of the least recently used.
static ShardcStatus recall(const ShardcRank *rank, Replay **found, Proposal *proposal) {
  Replays *replays = gpu_of(rank)->replays;
  const RankCall *call = &rank->call;
  *found = replays->entries;
  for (Replay *replay = *found; replay < replays->entries + MOST_REPLAYS; replay++) {
    bool alike = replay->function == call->function &&
                 memcmp(replay->sizes, call->sizes, sizeof replay->sizes) == 0;
    proposal->is_warm |= alike;
    if (alike && memcmp(replay->buffers, call->inputs, pointer_bytes(call)) == 0) {
      *found = replay;
      proposal->is_known = true;
      proposal->captured_in = replay->captured_in;
      return NULL;
    }
    if (replay->last_call < (*found)->last_call)
      *found = replay;
  }
  return remember(rank, *found);
}

// ---- Running

// Queues the steps, then the exchange of fault reports, unless a loop has already found a fault.
static ShardcStatus queue_steps(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  gpu->conditions_read = 0;
  rank_run_entry(rank);
  gpu_close_range(gpu);
  return gpu->failed_together ? NULL : queue_fault_reports(rank);
}

static ShardcStatus capture(ShardcRank *rank, Replay *replay) {
  Gpu *gpu = gpu_of(rank);
  drop_graph(replay);
  CUDA_TRY(cudaStreamBeginCapture(gpu->compute.stream, cudaStreamCaptureModeThreadLocal));
  gpu->capturing = true;
  ShardcStatus status = queue_steps(rank);
  gpu->capturing = false;

  cudaGraph_t graph = NULL;
  cudaError_t ended = cudaStreamEndCapture(gpu->compute.stream, &graph);
  if (!status)
    status = cuda_status(ended, "cudaStreamEndCapture");
  // Without this flag, collectives would lose the priority of their stream.
  if (!status)
    status = CUDA_STATUS(
        cudaGraphInstantiate(&replay->graph, graph, cudaGraphInstantiateFlagUseNodePriority));
  if (graph)
    cudaGraphDestroy(graph);
  replay->captured_in = replay->graph ? gpu->replays->calls : 0;
  return status;
}

// NCCL's graphs can deadlock when one process launches them on several GPUs, and a trace needs to
// see each step.
static bool may_capture(const ShardcRank *rank) {
  return !rank->call.function->has_control_flow && rank->world->rank_count == 1 &&
         !rank->world->options.trace;
}

static ShardcStatus queue_call(ShardcRank *rank, Replay *replay, const Proposal *agreed) {
  Gpu *gpu = gpu_of(rank);
  if (!agreed->is_known || !may_capture(rank))
    return queue_steps(rank);
  if (!agreed->captured_in)
    TRY(capture(rank, replay));
  return CUDA_STATUS(cudaGraphLaunch(replay->graph, gpu->compute.stream));
}

// A branch that earlier calls did not take may still allocate and load kernels. That can deadlock
// only with another GPU of this process.
static bool may_be_warm(const ShardcRank *rank) {
  return !rank->call.function->has_control_flow || rank->world->rank_count == 1;
}

static ShardcStatus run_call(ShardcRank *rank, Replay *replay, const Proposal *agreed) {
  gpu_of(rank)->is_warm = agreed->is_warm && may_be_warm(rank);
  ShardcStatus status = queue_call(rank, replay, agreed);
  gpu_of(rank)->is_warm = false;
  if (!status)
    status =
        status_within(queue_wait(rank, &gpu_of(rank)->compute), "rank %d, in the steps of '%s'",
                      rank->index, rank->call.function->info->name);
  if (!status) {
    fail_if_reported(rank);
    return NULL;
  }
  peers_abort(rank);
  shardc_status_free(gpu_wait(rank)); // the caller's buffers are its own again
  return status;
}

ShardcStatus cuda_run(ShardcRank *rank) {
  Gpu *gpu = gpu_of(rank);
  if (!gpu->replays)
    ALLOCATE(rank, gpu->replays, 1);
  Replay *replay;
  Proposal proposal = {call_signature(rank)};
  TRY(recall(rank, &replay, &proposal));
  replay->last_call = ++gpu->replays->calls;
  ShardcStatus status = handshake(rank, &proposal);
  if (!status)
    status = run_call(rank, replay, &proposal);
  if (status)
    forget(replay); // its scratch memory may be missing
  return status;
}
