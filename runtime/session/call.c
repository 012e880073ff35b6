// Calls of a session's functions.
#include "runtime/core/tensor.h"
#include "runtime/files/trace.h"
#include "runtime/session/parameters.h"
#include "runtime/session/sizes.h"
#include "runtime/session/whole.h"

typedef struct {
  const Function *function;
  int64_t sizes[MAX_SYMBOLS];
  const ShardcTensor *inputs, *outputs;             // whole tensors,
  void *const *input_shards, *const *output_shards; // or the ranks' shards
  bool inputs_staged;
} Request;

// The manifest's check covers only the largest shard.
static ShardcStatus check_borrowed_outputs(const ShardcRank *rank, const Function *function) {
  for (int i = 0; i < function->tensor_count; i++) {
    const Tensor *tensor = &function->tensors[i];
    if (tensor->space != SPACE_OUTPUT)
      continue;
    const ShardcTensorInfo *output = &function->info->outputs[tensor->at];
    int64_t bytes = shard_shape(rank, tensor)->bytes;
    REQUIRE(!bytes || tensor->offset + bytes <= rank->shard_shapes[output->layout].bytes,
            "bad manifest: tensor %d does not fit in output '%s' on rank %d", i, output->name,
            rank->index);
  }
  return NULL;
}

static ShardcStatus begin_call(ShardcRank *rank, RankMemory *memory, const Request *request) {
  const Function *function = request->function;
  uint64_t generation = rank->binder->generation;
  binder_set_sizes(rank, request->sizes);
  if (function != rank->call.function || generation != rank->binder->generation) {
    rank->call.function = NULL;
    TRY(check_borrowed_outputs(rank, function));
  }
  rank->call = (RankCall){function, rank->binder->sizes, memory->pointers,
                          memory->pointers + function->info->input_count};
  return NULL;
}

static ShardcStatus run_call(ShardcRank *rank, RankMemory *memory, const void *context) {
  (void)memory, (void)context;
  double begin = trace_begin(rank);
  ShardcStatus status = rank->backend->device->run(rank);
  trace_end(rank, begin, "call", rank->call.function->info->name);
  return status;
}

static ShardcStatus stage(ShardcRank *rank, RankMemory *memory, int argument, int layout) {
  TRY(device_reserve(rank, &memory->staged[argument], rank->shard_shapes[layout].bytes));
  memory->pointers[argument] = memory->staged[argument].data;
  return NULL;
}

static ShardcStatus bind_inputs(ShardcRank *rank, RankMemory *memory, const Request *request,
                                bool in_place) {
  const ShardcFunctionInfo *info = request->function->info;
  TRY(begin_call(rank, memory, request));
  for (int i = 0; i < info->input_count; i++) {
    Whole input = {&request->inputs[i], info->inputs[i].layout};
    if (in_place && (memory->pointers[i] = whole_window(rank, input, false)))
      continue;
    TRY(stage(rank, memory, i, input.layout));
    TRY(whole_scatter(rank, memory, input, memory->pointers[i]));
  }
  return NULL;
}

static ShardcStatus copy_inputs(ShardcRank *rank, RankMemory *memory, const void *request) {
  return bind_inputs(rank, memory, request, false);
}

static ShardcStatus call_on_wholes(ShardcRank *rank, RankMemory *memory, const void *context) {
  const Request *request = context;
  const ShardcFunctionInfo *info = request->function->info;
  if (!request->inputs_staged)
    TRY(bind_inputs(rank, memory, request, true));
  for (int i = 0; i < info->output_count; i++) {
    Whole output = {&request->outputs[i], info->outputs[i].layout};
    if (!(rank->call.outputs[i] = whole_window(rank, output, true)))
      TRY(stage(rank, memory, info->input_count + i, output.layout));
  }
  TRY(run_call(rank, memory, NULL));
  for (int i = 0; i < info->output_count && !world_failed(rank->world); i++)
    TRY(whole_gather(rank, memory, (Whole){&request->outputs[i], info->outputs[i].layout},
                     rank->call.outputs[i]));
  return NULL;
}

static ShardcStatus call_on_shards(ShardcRank *rank, RankMemory *memory, const void *context) {
  const Request *request = context;
  const ShardcFunctionInfo *info = request->function->info;
  int local = rank->index - rank->world->first_rank;
  TRY(begin_call(rank, memory, request));
  for (int i = 0; i < info->input_count + info->output_count; i++) {
    int output = i - info->input_count;
    const ShardcTensorInfo *tensor = output < 0 ? &info->inputs[i] : &info->outputs[output];
    memory->pointers[i] = output < 0 ? request->input_shards[local * info->input_count + i]
                                     : request->output_shards[local * info->output_count + output];
    if (!rank->shard_shapes[tensor->layout].bytes)
      memory->pointers[i] = rank->arena; // steps take NULL for an absent buffer
    REQUIRE(memory->pointers[i] && (uintptr_t)memory->pointers[i] % dtype_bytes(tensor->type) == 0,
            "rank %d's shard of '%s' is NULL or misaligned", rank->index, tensor->name);
  }
  return run_call(rank, memory, NULL);
}

// ---- Checks on the caller's thread

static ShardcStatus find_ready_function(const ShardcSession *session, const char *name,
                                        Request *request) {
  TRY(library_find_function(session->world.library, name, &request->function));
  return parameters_check_valid(session, false);
}

static AddressRange range_of(const ShardcTensor *tensor, bool is_output) {
  uintptr_t start = (uintptr_t)tensor->data;
  return (AddressRange){start, start + shardc_tensor_bytes(tensor), is_output};
}

// This is Shell's sort, since qsort allocates memory and a call must not.
static void sort_by_start(AddressRange *ranges, int count) {
  for (int gap = count; gap > 1;) {
    gap = gap / 3 + 1;
    for (int i = gap; i < count; i++) {
      AddressRange range = ranges[i];
      int at = i;
      for (; at >= gap && ranges[at - gap].start > range.start; at -= gap)
        ranges[at] = ranges[at - gap];
      ranges[at] = range;
    }
  }
}

static bool outputs_overlap_inputs(const Request *request, AddressRange *ranges) {
  const ShardcFunctionInfo *info = request->function->info;
  int count = 0;
  for (int i = 0; i < info->input_count; i++)
    ranges[count++] = range_of(&request->inputs[i], false);
  for (int i = 0; i < info->output_count; i++)
    ranges[count++] = range_of(&request->outputs[i], true);
  sort_by_start(ranges, count);
  uintptr_t ends[2] = {0}; // the furthest so far, of the inputs and of the outputs
  for (const AddressRange *range = ranges; range < ranges + count; range++) {
    if (range->start < ends[!range->is_output])
      return true;
    if (range->end > ends[range->is_output])
      ends[range->is_output] = range->end;
  }
  return false;
}

static ShardcStatus provide_output(ResultMemory *memory, ShardcTensor wanted,
                                   ShardcTensor *output) {
  // What the session filled in last time is still its own to resize.
  if (output->data && output->data != memory->current.data)
    return check_tensor(output, &wanted, false);
  int64_t bytes = shardc_tensor_bytes(&wanted);
  if (bytes > memory->current.capacity && memory->current.data) {
    scratch_release(&memory->previous);
    memory->previous = memory->current;
    memory->current = (Scratch){.capacity = memory->previous.capacity};
  }
  *output = wanted;
  TRY(scratch_reserve(&memory->current, bytes));
  output->data = memory->current.data;
  return NULL;
}

static ShardcStatus check_arguments(ShardcSession *session, Request *request, int input_count,
                                    ShardcTensor *outputs, int output_count) {
  const ShardcLibrary *library = session->world.library;
  const ShardcFunctionInfo *info = request->function->info;
  REQUIRE(input_count == info->input_count && output_count == info->output_count,
          "'%s' has %d inputs and %d outputs, but was given %d and %d", info->name,
          info->input_count, info->output_count, input_count, output_count);
  TRY(infer_sizes(library, info, request->inputs, request->sizes));
  for (int i = 0; i < input_count; i++) {
    ShardcTensor wanted = whole_tensor(&library->layouts[info->inputs[i].layout], request->sizes);
    TRY(status_within(check_tensor(&request->inputs[i], &wanted, false), "input '%s'",
                      info->inputs[i].name));
  }
  ResultMemory *memory = session->results[request->function - library->functions];
  for (int i = 0; i < output_count; i++) {
    ShardcTensor wanted = whole_tensor(&library->layouts[info->outputs[i].layout], request->sizes);
    TRY(status_within(provide_output(&memory[i], wanted, &outputs[i]), "output '%s'",
                      info->outputs[i].name));
  }
  return NULL;
}

static ShardcStatus start_call(ShardcSession *session, RankWork *work, const Request *request) {
  World *world = &session->world;
  const ShardcFunctionInfo *info = request->function->info;
  // Other processes and GPUs run ahead of this thread, so they may write state at any time.
  interruption_begin(&world->interruption,
                     world_is_local(world) && session->backend.device->host_memory);
  ShardcStatus status = session_run(session, work, request);
  if (interruption_end(&world->interruption, !status && info->update_count))
    for (int i = 0; i < info->update_count; i++)
      parameter_set_contents(session, info->updates[i].parameter, CONTENTS_HALF_UPDATED);
  session->repeatable = status ? NULL : request->function;
  return status;
}

ShardcStatus shardc_session_call(ShardcSession *session, const char *function,
                                 const ShardcTensor *inputs, int32_t input_count,
                                 ShardcTensor *outputs, int32_t output_count) {
  Request request = {.inputs = inputs, .outputs = outputs};
  session->repeatable = NULL;
  ShardcStatus status = find_ready_function(session, function, &request);
  if (!status)
    status = check_arguments(session, &request, input_count, outputs, output_count);
  TRY(session_refuse(session, status));
  // Ranks work in place within the whole tensors, so all must read before any writes. Between
  // processes nothing is written in place.
  request.inputs_staged =
      world_is_local(&session->world) && outputs_overlap_inputs(&request, session->ranges);
  if (request.inputs_staged)
    TRY(session_run(session, copy_inputs, &request));
  return start_call(session, call_on_wholes, &request);
}

ShardcStatus shardc_session_call_shards(ShardcSession *session, const char *function,
                                        const int64_t *sizes, void *const *inputs,
                                        void *const *outputs) {
  Request request = {.input_shards = inputs, .output_shards = outputs};
  ShardcStatus status = find_ready_function(session, function, &request);
  TRY(session_refuse(session,
                     status ? status : accept_sizes(session->world.library, sizes, request.sizes)));
  return start_call(session, call_on_shards, &request);
}

ShardcStatus shardc_session_repeat(ShardcSession *session) {
  REQUIRE(session->repeatable, "there is no successful call to repeat");
  TRY(session_refuse(session, parameters_check_valid(session, false)));
  return start_call(session, run_call, &(Request){session->repeatable});
}
