// The ranks of a session, as a back end sees them.
#pragma once

#include "runtime/core/interruption.h"
#include "runtime/core/library.h"

typedef struct {
  void *data;
  DType type;
} Buffer;

// What this process's ranks share.
typedef struct World {
  const ShardcLibrary *library;
  ShardcOptions options; // with the defaults filled in
  int first_rank, rank_count;
  bool oversubscribed; // there are more threads than cores
  void *transport;     // the transport's own
  Heap *heap;          // lasts as long as the session; only the caller's thread allocates on it
  // Under MPI, copies host memory from rank 0's process to all others; otherwise NULL.
  ShardcStatus (*broadcast)(struct World *world, void *data, int bytes);
  void *launcher;       // the state behind `broadcast`
  ShardcStatus failure; // the first of the current work; accessed atomically
  Interruption interruption;
} World;

typedef struct {
  const Function *function;
  const int64_t *sizes;     // MAX_SYMBOLS of them
  void **inputs, **outputs; // `outputs` follows `inputs` in memory
} RankCall;

// A rank's shard of a layout at the sizes of the current call.
typedef struct {
  int64_t elements, bytes;
  int64_t shape[MAX_RANK];
} ShardShape;

struct ShardcRank {
  World *world;
  int index;                // in the mesh
  void *device, *transport; // the back end's own
  Heap *heap;               // freed after the back end's `destroy`; only the rank's thread uses it
  const ShardcLibrary *library; // the world's
  RankCall call;
  const Step *step; // the one that is running, or NULL

  // Back ends leave these alone.
  const struct ShardcBackend *backend; // with the transport in use
  char *arena, *constants;
  void **parameters;
  ShardShape *shard_shapes; // by layout
  struct Binder *binder;
  int32_t condition;   // what the last condition step has read
  ShardcStats stats;   // of the current call
  bool has_called;     // the current work has run the entry function
  struct Trace *trace; // NULL unless one is recorded
};

// Runs the entry function of `rank->call`, which sends its steps to the back end.
void rank_run_entry(ShardcRank *rank);
// Equal on ranks that call the same function at the same sizes. It is positive.
int64_t call_signature(const ShardcRank *rank);
void *rank_tensor_data(const ShardcRank *rank, const Tensor *tensor);

static inline const ShardShape *shard_shape(const ShardcRank *rank, const Tensor *tensor) {
  return &rank->shard_shapes[tensor->layout];
}

// Consumes `status`, and ends the work on all ranks with it unless another failure came first.
// `step` may be NULL. A device calls this for a failure that it finds after the step has returned.
void rank_fail(ShardcRank *rank, const Step *step, ShardcStatus status);
SHARDC_MUST_USE ShardcStatus status_of_fault(const ShardcFault *fault); // success if not raised

static inline bool world_failed(const World *world) {
  return __atomic_load_n(&world->failure, __ATOMIC_ACQUIRE);
}
