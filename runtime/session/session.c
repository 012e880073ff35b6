#include "runtime/session/session.h"

#include "runtime/files/trace.h"
#include "runtime/session/parameters.h"

#include <stdlib.h>

enum { DEFAULT_TIMEOUT_SECONDS = 300, PARAMETER_ALIGNMENT = 256 };

// ---- Work on all ranks

typedef struct {
  ShardcSession *session;
  RankWork *work;
  const void *context;
} RankJob;

static void do_job(void *context, int member) {
  const RankJob *job = context;
  ShardcSession *session = job->session;
  ShardcRank *rank = &session->ranks[member];
  const ShardcBackend *backend = rank->backend;
  ShardcStatus status = NULL;
  rank->has_called = false;
  if (session->joined && backend->device->enter)
    status = backend->device->enter(rank);
  rank_fail(rank, NULL, status ? status : job->work(rank, &session->memory[member], job->context));
  if (session->joined && backend->transport->finish)
    rank_fail(rank, NULL, backend->transport->finish(rank));
}

ShardcStatus session_run(ShardcSession *session, RankWork *work, const void *context) {
  REQUIRE(session->process == getpid(), "a session cannot be used in a forked process");
  team_run(session->team, do_job, &(RankJob){session, work, context});
  ShardcStatus failure = session->world.failure;
  if (failure) {
    session->world.failure = NULL;
    if (session->joined && session->backend.transport->recover)
      session->backend.transport->recover(&session->world);
  }
  return failure;
}

static ShardcStatus fail_first_rank(ShardcRank *rank, RankMemory *memory, const void *status) {
  (void)memory;
  return rank->index == rank->world->first_rank ? (ShardcStatus)status : NULL;
}

ShardcStatus session_agree(ShardcSession *session, ShardcStatus status) {
  return world_is_local(&session->world) ? status : session_run(session, fail_first_rank, status);
}

ShardcStatus session_refuse(ShardcSession *session, ShardcStatus status) {
  return status ? session_agree(session, status) : NULL;
}

// ---- Device memory

static void device_release(ShardcRank *rank, DeviceScratch *scratch) {
  if (scratch->data)
    rank->backend->device->release(scratch->data, scratch->capacity);
  *scratch = (DeviceScratch){0};
}

ShardcStatus device_reserve(ShardcRank *rank, DeviceScratch *scratch, int64_t bytes) {
  if (scratch->data && bytes <= scratch->capacity)
    return NULL;
  bytes = larger(bytes, scratch->capacity + scratch->capacity / 2 + 1);
  device_release(rank, scratch);
  void *data;
  TRY(rank->backend->device->allocate(rank, bytes, &data));
  *scratch = (DeviceScratch){data, bytes};
  return NULL;
}

static int64_t parameter_room(const ShardcRank *rank, int parameter) {
  int layout = rank->library->info.parameters[parameter].layout;
  return round_up(rank->shard_shapes[layout].bytes, PARAMETER_ALIGNMENT);
}

static ShardcStatus allocate_parameters(ShardcRank *rank, RankMemory *memory) {
  int count = rank->library->info.parameter_count;
  ALLOCATE(rank, rank->parameters, count);
  int64_t bytes = 0;
  for (int i = 0; i < count; i++)
    if (__builtin_add_overflow(bytes, parameter_room(rank, i), &bytes))
      return status_no_memory();
  TRY(device_reserve(rank, &memory->parameters, bytes));
  char *next = memory->parameters.data;
  for (int i = 0; i < count; next += parameter_room(rank, i++))
    rank->parameters[i] = next;
  return NULL;
}

static ShardcStatus place_constants(ShardcRank *rank, RankMemory *memory) {
  const ShardcModel *model = rank->library->model;
  const Device *device = rank->backend->device;
  if (device->host_memory && model->constant_bytes) {
    rank->constants = (char *)model->constants;
    return NULL;
  }
  TRY(device_reserve(rank, &memory->constants, model->constant_bytes));
  rank->constants = memory->constants.data;
  return model->constant_bytes
             ? device->upload(rank, rank->constants, model->constants, model->constant_bytes)
             : NULL;
}

// ---- Life cycle

static ShardcStatus create_rank(ShardcRank *rank, RankMemory *memory, const void *context) {
  const ShardcSession *session = context;
  const ShardcLibraryInfo *info = &rank->library->info;
  TRY(binder_create(rank));
  ALLOCATE(rank, memory->staged, session->most_arguments);
  ALLOCATE(rank, memory->pointers, session->most_arguments);
  if (rank->world->options.trace)
    TRY(trace_create(rank));
  memory->created = true;
  TRY(rank->backend->device->create(rank));
  int64_t arena_bytes = 0;
  for (int i = 0; i < info->function_count; i++)
    arena_bytes = larger(arena_bytes, info->functions[i].arena_bytes);
  TRY(status_within(device_reserve(rank, &memory->arena, arena_bytes), "the arena of rank %d",
                    rank->index));
  rank->arena = memory->arena.data;
  TRY(status_within(allocate_parameters(rank, memory), "the parameters of rank %d", rank->index));
  return place_constants(rank, memory);
}

static ShardcStatus join_rank(ShardcRank *rank, RankMemory *memory, const void *context) {
  (void)memory, (void)context;
  return rank->backend->transport->join(rank);
}

static void destroy_rank(void *context, int member) {
  ShardcSession *session = context;
  ShardcRank *rank = &session->ranks[member];
  RankMemory *memory = &session->memory[member];
  if (memory->created) {
    if (rank->backend->transport->leave)
      rank->backend->transport->leave(rank);
    DeviceScratch *blocks[] = {&memory->arena, &memory->constants, &memory->parameters,
                               &memory->reduced, &memory->gathered};
    for (int i = 0; i < COUNT_OF(blocks); i++)
      device_release(rank, blocks[i]);
    for (int i = 0; i < session->most_arguments; i++)
      device_release(rank, &memory->staged[i]);
    rank->backend->device->destroy(rank);
  }
  scratch_release(&memory->host);
  scratch_release(&memory->plan);
  binder_destroy(rank);
  heap_release(rank->heap);
}

static ShardcStatus launch(ShardcSession *session) {
  ShardcOptions *options = &session->world.options;
  REQUIRE(options->threads >= 0 && options->timeout_seconds >= 0,
          "the number of threads and the timeout cannot be negative");
  if (options->timeout_seconds == 0)
    options->timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
  TRY(find_launcher(options, &session->launcher));
  if (!session->launcher)
    return NULL;
  if (session->backend.device->host_memory)
    session->backend.transport = session->launcher->transport;
  return session->launcher->start(&session->world);
}

static ShardcStatus open_transport(ShardcSession *session) {
  World *world = &session->world;
  ShardcOptions *options = &world->options;
  int cores = available_cores();
  if (!options->threads)
    options->threads = cores;
  if (session->backend.transport->open)
    TRY(session->backend.transport->open(world));
  world->oversubscribed |= larger(options->threads, world->rank_count) > cores;
  return NULL;
}

static ShardcStatus allocate_tables(ShardcSession *session) {
  World *world = &session->world;
  const ShardcLibraryInfo *info = &world->library->info;
  ALLOCATE(world, session->ranks, world->rank_count);
  ALLOCATE(world, session->memory, world->rank_count);
  ALLOCATE(world, session->contents, info->parameter_count);
  ALLOCATE(world, session->results, info->function_count + 1); // ends in NULL
  for (int i = 0; i < info->function_count; i++) {
    const ShardcFunctionInfo *function = &info->functions[i];
    session->most_arguments =
        (int)larger(session->most_arguments, function->input_count + function->output_count);
    ALLOCATE(world, session->results[i], function->output_count);
  }
  for (int i = 0; i < info->parameter_count; i++)
    if (session->world.library->traits[i].must_be_loaded)
      parameter_set_contents(session, i, CONTENTS_NOT_LOADED);
  ALLOCATE(world, session->ranges, session->most_arguments);
  return NULL;
}

static ShardcStatus create_ranks(ShardcSession *session) {
  World *world = &session->world;
  TRY(open_transport(session));
  TRY(allocate_tables(session));
  for (int i = 0; i < world->rank_count; i++)
    session->ranks[i] = (ShardcRank){.world = world,
                                     .index = world->first_rank + i,
                                     .library = world->library,
                                     .backend = &session->backend};
  TRY(team_create(&world->heap, world->rank_count, world->oversubscribed, &session->team));
  return session_run(session, create_rank, session);
}

static ShardcStatus start_session(ShardcSession *session) {
  TRY(launch(session));
  ShardcStatus status = create_ranks(session);
  TRY(session->launcher ? session->launcher->agree(&session->world, status) : status);
  if (session->backend.transport->join)
    TRY(session_run(session, join_rank, NULL));
  session->joined = true;
  return NULL;
}

ShardcStatus shardc_session_create(const ShardcLibrary *library, const ShardcOptions *options,
                                   ShardcSession **result) {
  ShardcSession *session = *result = calloc(1, sizeof *session);
  if (!session)
    return status_no_memory();
  session->world =
      (World){library, options ? *options : (ShardcOptions){0}, .rank_count = library->info.ranks};
  session->process = getpid();
  session->backend = *library->model->backend;
  ShardcStatus status = start_session(session);
  if (status) {
    shardc_session_destroy(session);
    *result = NULL;
  }
  return status;
}

void shardc_session_destroy(ShardcSession *session) {
  if (!session || session->process != getpid())
    return;
  if (session->team)
    team_run(session->team, destroy_rank, session);
  team_destroy(session->team);
  if (session->launcher)
    session->launcher->stop(&session->world);
  for (int i = 0; session->results && session->results[i]; i++)
    for (int j = 0; j < session->world.library->info.functions[i].output_count; j++) {
      scratch_release(&session->results[i][j].current);
      scratch_release(&session->results[i][j].previous);
    }
  shardc_status_free(session->world.failure);
  scratch_release(&session->state_read);
  heap_release(session->world.heap);
  free(session);
}

void shardc_session_set_interrupt_check(ShardcSession *session, ShardcInterruptCheck *check,
                                        void *context) {
  session->world.interruption.check = check;
  session->world.interruption.context = context;
}

// ---- Queries

int32_t shardc_session_first_rank(const ShardcSession *session) {
  return session->world.first_rank;
}

int32_t shardc_session_rank_count(const ShardcSession *session) {
  return session->world.rank_count;
}

ShardcStats shardc_session_stats(const ShardcSession *session) {
  ShardcStats most = {0};
  for (int i = 0; i < session->world.rank_count; i++) {
    most.bytes_sent = larger(most.bytes_sent, session->ranks[i].stats.bytes_sent);
    most.collectives = larger(most.collectives, session->ranks[i].stats.collectives);
  }
  return most;
}

ShardcStatus shardc_session_write_trace(ShardcSession *session, const char *path) {
  REQUIRE(session->world.options.trace, "the session was not created with the option `trace`");
  return trace_write(session->ranks, session->world.rank_count, path);
}
