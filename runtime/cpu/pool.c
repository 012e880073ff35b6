#include "runtime/cpu/pool.h"

#include "runtime/cpu/onednn.h"
#include "runtime/geometry/util.h"

enum {
  WORK_WORTH_SHARING = 1 << 15, // a few microseconds
  CHUNKS_PER_THREAD = 8,        // evens out items of unequal cost
};

ShardcStatus pool_create(ShardcRank *rank) {
  const World *world = rank->world;
  int threads = (int)larger(1, world->options.threads / world->rank_count);
  WorkerPool *pool;
  ALLOCATE(rank, pool, 1);
  ALLOCATE(rank, pool->workers, threads);
  pool->threads = threads;
  rank->device = pool;
  ALLOCATE(rank, pool->packed, world->library->info.parameter_count);
  ALLOCATE(rank, pool->packed_for, world->library->info.parameter_count);
  return team_create(&rank->heap, threads, world->oversubscribed, &pool->team);
}

void pool_destroy(ShardcRank *rank) {
  WorkerPool *pool = rank->device;
  if (!pool)
    return;
  team_destroy(pool->team);
  for (int i = 0; i < pool->threads; i++) {
    scratch_release(&pool->workers[i].scratch);
    onednn_release(pool->workers[i].primitives);
  }
  scratch_release(&pool->shared);
}

int threads_for(const ShardcRank *rank, int64_t work) {
  return work < WORK_WORTH_SHARING ? 1 : ((const WorkerPool *)rank->device)->threads;
}

typedef struct {
  ShardcRank *rank;
  const Job *job;
  int64_t chunk, next; // `next` is accessed atomically
} JobProgress;

// A worker's first chunk is fixed, so that a job of one item per thread finds its data in cache.
static void take_chunks(void *context, int member) {
  JobProgress *progress = context;
  const Job *job = progress->job;
  Worker *worker = &((WorkerPool *)progress->rank->device)->workers[member];
  for (int64_t start = member * progress->chunk;
       start < job->items && !world_failed(progress->rank->world);
       start = __atomic_fetch_add(&progress->next, progress->chunk, __ATOMIC_RELAXED)) {
    Span items = {start, smaller(progress->chunk, job->items - start)};
    rank_fail(progress->rank, progress->rank->step, job->task(job->context, items, worker));
    if (member == 0)
      interruption_poll(progress->rank);
  }
}

ShardcStatus run_job(ShardcRank *rank, Job job) {
  WorkerPool *pool = rank->device;
  int threads = job.items > 1 ? threads_for(rank, job.work) : 1;
  for (int i = 0; i < threads; i++)
    TRY(scratch_reserve(&pool->workers[i].scratch, job.scratch_floats * (int64_t)sizeof(float)));
  if (threads == 1 && job.work <= MOST_WORK_PER_CHUNK)
    return job.task(job.context, (Span){0, job.items}, pool->workers);
  int64_t chunks = larger(threads * CHUNKS_PER_THREAD, job.work / MOST_WORK_PER_CHUNK);
  int64_t chunk = divide_up(job.items, chunks);
  JobProgress progress = {rank, &job, chunk, threads * chunk};
  if (threads == 1)
    take_chunks(&progress, 0);
  else
    team_run(pool->team, take_chunks, &progress);
  return NULL;
}
