// A session, as the files that implement its API share it.
#pragma once

#include "runtime/core/team.h"
#include "runtime/ops/binder.h"
#include "runtime/session/launcher.h"

#include <unistd.h>

// A Scratch in device memory.
typedef struct {
  void *data;
  int64_t capacity;
} DeviceScratch;

// What the session keeps for one of its ranks.
typedef struct {
  bool created; // the device's `create` has run
  DeviceScratch arena, constants, parameters;
  DeviceScratch *staged; // shards of whole tensors: the inputs of a call, then its outputs
  void **pointers;       // the same, or places within the whole tensors
  DeviceScratch reduced, gathered;
  Scratch host, plan;
  struct ParameterUse *uses; // by parameter; NULL until the first load
} RankMemory;

// Memory for a whole result. A caller may pass the old result to the call that outgrows it.
typedef struct {
  Scratch current, previous;
} ResultMemory;

// What the ranks hold of a parameter.
typedef enum {
  CONTENTS_VALID,
  CONTENTS_NOT_LOADED,
  CONTENTS_HALF_UPDATED, // by a call that was interrupted
} Contents;

struct ShardcSession {
  World world;
  pid_t process; // a child of fork has none of the session's threads
  ShardcBackend backend;
  const Launcher *launcher;
  bool joined;
  ThreadTeam *team;
  ShardcRank *ranks;
  RankMemory *memory; // by rank
  int most_arguments; // inputs and outputs, of any function

  Contents *contents; // by parameter
  int invalid_count;  // of those contents

  ResultMemory **results; // by function and output
  Scratch state_read;
  struct AddressRange *ranges; // room for one per input and output
  const Function *repeatable;  // that of the last call, or NULL if it cannot be repeated
};

// Work for each of the session's ranks, on its own thread.
typedef ShardcStatus RankWork(ShardcRank *rank, RankMemory *memory, const void *context);
SHARDC_MUST_USE ShardcStatus session_run(ShardcSession *session, RankWork *work,
                                         const void *context);
// Returns `status`. If that is a failure and there is one process per rank, it also fails the work
// that the other processes are starting.
SHARDC_MUST_USE ShardcStatus session_refuse(ShardcSession *session, ShardcStatus status);
// All processes call this with their own status. If any has failed, all get a failure.
SHARDC_MUST_USE ShardcStatus session_agree(ShardcSession *session, ShardcStatus status);

SHARDC_MUST_USE ShardcStatus device_reserve(ShardcRank *rank, DeviceScratch *scratch,
                                            int64_t bytes);

typedef struct AddressRange {
  uintptr_t start, end;
  bool is_output;
} AddressRange;

static inline bool world_is_local(const World *world) {
  return world->rank_count == world->library->info.ranks;
}
