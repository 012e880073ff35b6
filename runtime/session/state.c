// Reading, zeroing and saving state.
#include "runtime/core/tensor.h"
#include "runtime/files/safetensors.h"
#include "runtime/session/parameters.h"
#include "runtime/session/whole.h"

#include <stdlib.h>

typedef struct {
  int parameter;
  const ShardcTensor *tensor;
} StateRead;

static ShardcStatus gather_state(ShardcRank *rank, RankMemory *memory, const void *context) {
  const StateRead *read = context;
  Whole whole = {read->tensor, parameter_info(rank->world, read->parameter)->layout};
  return whole_gather(rank, memory, whole, rank->parameters[read->parameter]);
}

static ShardcStatus prepare_read(ShardcSession *session, const char *name, ShardcTensor *tensor,
                                 int *parameter) {
  TRY(parameter_find(&session->world, name, true, parameter));
  TRY(parameter_check_valid(session, *parameter));
  ShardcTensor wanted = parameter_shape(&session->world, *parameter);
  if (tensor->data && tensor->data != session->state_read.data)
    return status_within(check_tensor(tensor, &wanted, false), "state '%s'", name);
  *tensor = wanted;
  TRY(scratch_reserve(&session->state_read, shardc_tensor_bytes(&wanted)));
  tensor->data = session->state_read.data;
  return NULL;
}

ShardcStatus shardc_session_read_state(ShardcSession *session, const char *name,
                                       ShardcTensor *tensor) {
  StateRead read = {.tensor = tensor};
  TRY(session_refuse(session, prepare_read(session, name, tensor, &read.parameter)));
  return session_run(session, gather_state, &read);
}

static ShardcStatus zero_shards(ShardcRank *rank, RankMemory *memory, const void *context) {
  (void)memory;
  const Span *parameters = context;
  for (int i = (int)parameters->start; i < parameters->start + parameters->count; i++) {
    const ShardcTensorInfo *info = parameter_info(rank->world, i);
    int64_t bytes = rank->shard_shapes[info->layout].bytes;
    if (info->is_state && bytes)
      TRY(rank->backend->device->zero(rank, rank->parameters[i], bytes));
  }
  return NULL;
}

// A zeroed cache or running sum is ready for use, but trained weights must be loaded again.
static ShardcStatus zero_all_state(ShardcSession *session) {
  const ShardcLibrary *library = session->world.library;
  TRY(session_run(session, zero_shards, &(Span){0, library->info.parameter_count}));
  for (int i = 0; i < library->info.parameter_count; i++)
    if (library->traits[i].is_trained)
      parameter_set_contents(session, i, CONTENTS_NOT_LOADED);
    else if (!library->traits[i].must_be_loaded || session->contents[i] == CONTENTS_HALF_UPDATED)
      parameter_set_contents(session, i, CONTENTS_VALID);
  return NULL;
}

ShardcStatus shardc_session_zero_state(ShardcSession *session, const char *name) {
  if (!name)
    return zero_all_state(session);
  int parameter;
  TRY(session_refuse(session, parameter_find(&session->world, name, true, &parameter)));
  TRY(session_run(session, zero_shards, &(Span){parameter, 1}));
  parameter_set_contents(session, parameter, CONTENTS_VALID);
  return NULL;
}

static ShardcStatus write_state_header(const World *world, Output *output) {
  int total = world->library->info.parameter_count, count = 0;
  const char **names = calloc(total + 1, sizeof *names);
  ShardcTensor *tensors = calloc(total + 1, sizeof *tensors);
  for (int i = 0; names && tensors && i < total; i++)
    if (parameter_info(world, i)->is_state) {
      names[count] = parameter_info(world, i)->name;
      tensors[count++] = parameter_shape(world, i);
    }
  ShardcStatus status = names && tensors ? safetensors_write_header(output, names, tensors, count)
                                         : status_no_memory();
  free(names);
  free(tensors);
  return status;
}

// One tensor is whole at a time. `output` is NULL in all processes but rank 0's.
static ShardcStatus stream_state(ShardcSession *session, Output *output) {
  const World *world = &session->world;
  ShardcStatus status = parameters_check_valid(session, true);
  if (!status && output)
    status = write_state_header(world, output);
  TRY(session_agree(session, status));
  Scratch buffer = {0};
  EACH_IN_FILE_ORDER (i, world->library->info.parameter_count, parameter_info(world, i)->type) {
    if (status || !parameter_info(world, i)->is_state)
      continue;
    ShardcTensor tensor = parameter_shape(world, i);
    status = session_refuse(session, scratch_reserve(&buffer, shardc_tensor_bytes(&tensor)));
    tensor.data = buffer.data;
    if (!status && !(status = session_run(session, gather_state, &(StateRead){i, &tensor})) &&
        output)
      output_write(output, tensor.data, shardc_tensor_bytes(&tensor));
  }
  scratch_release(&buffer);
  return status;
}

ShardcStatus shardc_session_save_state(ShardcSession *session, const char *path) {
  if (session->world.first_rank)
    return session_agree(session, stream_state(session, NULL));
  Output output = output_open(path);
  return session_agree(session, output_close(&output, stream_state(session, &output)));
}
