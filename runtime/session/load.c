// Loading parameters, from checkpoints and from memory.
#include "runtime/core/tensor.h"
#include "runtime/files/checkpoint.h"
#include "runtime/files/safetensors.h"
#include "runtime/ops/binder.h"
#include "runtime/session/parameters.h"
#include "runtime/session/whole.h"

#include <string.h>

// How the steps of all functions use a frozen parameter.
typedef struct ParameterUse {
  const Step *first;
  bool forbids_packing; // some step uses it in another way than `first`
} ParameterUse;

static void find_usage(const ShardcRank *rank, ParameterUse *usage) {
  const ShardcLibrary *library = rank->library;
  for (int i = 0; i < library->info.function_count; i++) {
    const Function *function = &library->functions[i];
    for (const Step *step = function->steps; step < function->steps + function->step_count; step++)
      for (int j = 0; j < step->operand_count; j++) {
        const Tensor *tensor = step->operands[j];
        if (tensor->space != SPACE_PARAMETER)
          continue;
        ParameterUse *use = &usage[tensor->at];
        use->first = use->first ? use->first : step;
        use->forbids_packing = use->forbids_packing || step->op != use->first->op ||
                               !step->op->may_pack ||
                               !step->op->may_pack(rank, step, tensor, use->first);
      }
  }
}

typedef struct {
  int parameter;
  ShardcTensor tensor;
  const char *name; // in a checkpoint
} ParameterSource;

typedef struct {
  ParameterSource *sources;
  int count;
  bool mapped;                          // the tensors lie in files
  const ParameterSource **by_parameter; // for a checkpoint: each parameter's source, or NULL
  Heap *heap;
} ParameterLoad;

static ShardcStatus load_shard(ShardcRank *rank, RankMemory *memory, const ParameterSource *source,
                               bool mapped) {
  const ShardcTensorInfo *info = parameter_info(rank->world, source->parameter);
  void *shard = rank->parameters[source->parameter];
  TRY(whole_scatter(rank, memory, (Whole){&source->tensor, info->layout}, shard));
  if (mapped)
    mapping_evict(source->tensor.data, shardc_tensor_bytes(&source->tensor));
  ParameterUse usage = memory->uses[source->parameter];
  if (info->is_state || !usage.first || usage.forbids_packing ||
      !rank->shard_shapes[info->layout].bytes)
    return NULL;
  return usage.first->op->pack(rank, usage.first, (Buffer){shard, info->type});
}

static ShardcStatus load_shards(ShardcRank *rank, RankMemory *memory, const void *context) {
  const ParameterLoad *load = context;
  const ShardcLibrary *library = rank->library;
  binder_set_sizes(rank, library->bounds);
  rank->call.function = NULL;
  if (!memory->uses) {
    ALLOCATE(rank, memory->uses, library->info.parameter_count);
    find_usage(rank, memory->uses);
  }
  ShardcStatus status = NULL;
  for (int i = 0; !status && i < load->count && !world_failed(rank->world); i++) {
    status = load_shard(rank, memory, &load->sources[i], load->mapped);
    interruption_poll(rank);
  }
  scratch_release(&memory->host);
  return status;
}

// Loads nothing if `status` is a failure.
static ShardcStatus run_load(ShardcSession *session, const ParameterLoad *load,
                             ShardcStatus status) {
  session->repeatable = NULL;
  TRY(session_refuse(session, status));
  interruption_begin(&session->world.interruption, true);
  status = session_run(session, load_shards, load);
  interruption_end(&session->world.interruption, false);
  for (int i = 0; i < load->count; i++)
    parameter_set_contents(session, load->sources[i].parameter,
                           status ? CONTENTS_NOT_LOADED : CONTENTS_VALID);
  return status;
}

static ShardcStatus check_source(const World *world, const ParameterSource *source) {
  ShardcTensor wanted = parameter_shape(world, source->parameter);
  return status_within(check_tensor(&source->tensor, &wanted, true), "parameter '%s'",
                       parameter_info(world, source->parameter)->name);
}

static bool same_values(const ShardcTensor *a, const ShardcTensor *b) {
  size_t bytes = shardc_tensor_bytes(a);
  return a->type == b->type && (!bytes || !memcmp(a->data, b->data, bytes));
}

// A tied weight may come under several of its names, and is loaded once.
static ShardcStatus add_source(ParameterLoad *load, const ParameterSource *source) {
  const ParameterSource **first = &load->by_parameter[source->parameter];
  if (!*first) {
    load->sources[load->count] = *source;
    *first = &load->sources[load->count++];
  } else if (!same_values(&(*first)->tensor, &source->tensor)) {
    return status_error("tensors '%s' and '%s' differ, but are one tied weight in the model",
                        (*first)->name, source->name);
  }
  return NULL;
}

// Checksums can make this slow. If it is interrupted, the load that follows fails at once.
static ShardcStatus find_sources(ShardcSession *session, ShardcTensorFile *file, const char *path,
                                 const char *const *names, int count, ParameterLoad *load) {
  const World *world = &session->world;
  TRY(status_within(shardc_library_check_names(world->library, names, count), "%s", path));
  ALLOCATE(load, load->sources, count);
  ALLOCATE(load, load->by_parameter, world->library->info.parameter_count);
  for (int i = 0; i < count; i++) {
    ParameterSource source = {shardc_library_find_parameter(world->library, names[i]),
                              .name = names[i]};
    if (source.parameter < 0)
      continue;
    TRY(shardc_file_find(file, names[i], &source.tensor));
    TRY(status_within(check_source(world, &source), "%s", path));
    TRY(status_within(add_source(load, &source), "%s", path));
    interruption_poll(session->ranks);
    if (world_failed(world)) {
      load->count = 0;
      break;
    }
  }
  return NULL;
}

static ShardcStatus load_checkpoint(ShardcSession *session, const char *path, bool is_own_export) {
  const ShardcLibrary *library = session->world.library;
  ShardcTensorFile *file = NULL;
  const char **names = NULL;
  int count = 0;
  ParameterLoad load = {.mapped = true};
  ShardcStatus status =
      is_own_export ? checkpoint_open_export(path, &file) : shardc_file_open(path, &file);
  if (!status && library->info.parameter_count)
    status = checkpoint_check_export(file, library->export_id, is_own_export);
  if (!status)
    status = checkpoint_names(file, &names, &count);
  interruption_begin(&session->world.interruption, true);
  if (!status)
    status = find_sources(session, file, path, names, count, &load);
  interruption_end(&session->world.interruption, false);
  status = run_load(session, &load, status);
  heap_release(load.heap);
  shardc_file_close(file);
  return status;
}

ShardcStatus shardc_session_load(ShardcSession *session, const char *path) {
  return load_checkpoint(session, path, false);
}

ShardcStatus shardc_session_load_export(ShardcSession *session, const char *folder) {
  return load_checkpoint(session, folder, true);
}

ShardcStatus shardc_session_set_parameter(ShardcSession *session, const char *name,
                                          const ShardcTensor *tensor) {
  ParameterSource source = {.tensor = *tensor};
  ShardcStatus status = parameter_find(&session->world, name, false, &source.parameter);
  return run_load(session, &(ParameterLoad){&source, 1},
                  status ? status : check_source(&session->world, &source));
}
