#include "runtime/cpu/pool.h"

#include "runtime/cpu/onednn.h"
#include "runtime/geometry/util.h"

#include <stdlib.h>

enum {
  WORK_WORTH_SHARING = 1 << 15, // a few microseconds
  TURNS_PER_THREAD = 8,         // evens out items of unequal cost
};

static int64_t pool_bytes(int threads) {
  return (int64_t)(sizeof(Pool) + threads * sizeof(Worker));
}

ShardcStatus pool_create(ShardcRank *rank) {
  const World *world = rank->world;
  int threads = (int)larger(1, world->options.threads / world->rank_count);
  TRY(memory_allocate(pool_bytes(threads), &rank->device));
  Pool *pool = rank->device;
  pool->threads = threads;
  if (!(pool->packed = calloc(world->library->info.parameter_count + 1, sizeof(bool))))
    return status_no_memory();
  return crew_create(threads, world->crowded, &pool->crew);
}

void pool_destroy(ShardcRank *rank) {
  Pool *pool = rank->device;
  if (!pool)
    return;
  crew_destroy(pool->crew);
  for (int i = 0; i < pool->threads; i++) {
    scratch_release(&pool->workers[i].scratch);
    onednn_release(pool->workers[i].primitives);
  }
  scratch_release(&pool->shared);
  free(pool->packed);
  memory_release(pool, pool_bytes(pool->threads));
}

int threads_for(const ShardcRank *rank, int64_t work) {
  return work < WORK_WORTH_SHARING ? 1 : ((const Pool *)rank->device)->threads;
}

typedef struct {
  ShardcRank *rank;
  const Job *job;
  int64_t turn, next; // `next` is accessed atomically
} Shift;

// A worker's first turn is fixed, so that a job of one item per thread finds its data in cache.
static void take_turns(void *context, int member) {
  Shift *shift = context;
  const Job *job = shift->job;
  Worker *worker = &((Pool *)shift->rank->device)->workers[member];
  for (int64_t start = member * shift->turn;
       start < job->items && !world_failed(shift->rank->world);
       start = __atomic_fetch_add(&shift->next, shift->turn, __ATOMIC_RELAXED)) {
    Span items = {start, smaller(shift->turn, job->items - start)};
    rank_fail(shift->rank, shift->rank->step, job->task(job->context, items, worker));
    if (member == 0)
      interruption_poll(shift->rank);
  }
}

ShardcStatus run_job(ShardcRank *rank, Job job) {
  Pool *pool = rank->device;
  int threads = job.items > 1 ? threads_for(rank, job.work) : 1;
  for (int i = 0; i < threads; i++)
    TRY(scratch_reserve(&pool->workers[i].scratch, job.scratch_floats * (int64_t)sizeof(float)));
  if (threads == 1 && job.work <= MOST_WORK_PER_TURN)
    return job.task(job.context, (Span){0, job.items}, pool->workers);
  int64_t turns = larger(threads * TURNS_PER_THREAD, job.work / MOST_WORK_PER_TURN);
  int64_t turn = divide_up(job.items, turns);
  Shift shift = {rank, &job, turn, threads * turn};
  if (threads == 1)
    take_turns(&shift, 0);
  else
    crew_run(pool->crew, take_turns, &shift);
  return NULL;
}
