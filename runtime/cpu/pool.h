// A rank's threads, and the memory that its kernels work in.
#pragma once

#include "runtime/core/registry.h"
#include "runtime/core/team.h"

typedef struct {
  _Alignas(64) Scratch scratch;
  struct Primitives *primitives; // oneDNN's
} Worker;

// `rank->device`
typedef struct {
  ThreadTeam *team;
  int threads;
  Scratch shared;                      // for a step's own use, across its workers
  bool *packed;                        // by parameter
  struct ConvolutionShape *packed_for; // by parameter: the piece that a kernel is packed for
  uint64_t convolution_steps;          // counts them
  Worker *workers;
} WorkerPool;

// About a second of work. A job can be stopped only between chunks.
enum { MOST_WORK_PER_CHUNK = 1 << 30 };

typedef ShardcStatus Task(const void *context, Span items, Worker *worker);

// Independent items. No result may depend on which worker takes which.
typedef struct {
  Task *task;
  const void *context;
  int64_t items;
  int64_t work;           // of all items, counted in elements that are read or written
  int64_t scratch_floats; // that each worker needs
} Job;

SHARDC_MUST_USE ShardcStatus pool_create(ShardcRank *rank);
void pool_destroy(ShardcRank *rank);
SHARDC_MUST_USE ShardcStatus run_job(ShardcRank *rank, Job job);
// The threads that this much work is spread over.
int threads_for(const ShardcRank *rank, int64_t work);

extern const Transport thread_transport; // between ranks that are threads

#define EACH_ITEM(index, span)                                                                     \
  for (int64_t index = (span).start; index < (span).start + (span).count; index++)
