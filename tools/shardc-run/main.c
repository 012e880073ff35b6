#include "runtime/core/memory.h"
#include "runtime/files/output.h"
#include "runtime/geometry/util.h"
#include "tools/shardc-run/arguments.h"

#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct {
  Arguments arguments;
  ShardcLibrary *library;
  const ShardcFunctionInfo *function;
  ShardcSession *session;
  ShardcTensorFile **files;
  ShardcTensor *inputs, *results; // the outputs, then the updated state
  const char **names;             // of the results
  double *seconds;                // of each call
  Heap *heap;
} TimedRun;

static ShardcStatus find_inputs(TimedRun *run) {
  const Arguments *arguments = &run->arguments;
  for (int i = 0; i < arguments->input_count; i++)
    TRY(shardc_file_open(arguments->inputs[i], &run->files[i]));
  for (int i = 0; i < run->function->input_count; i++) {
    const char *name = run->function->inputs[i].name;
    for (int file = arguments->input_count - 1; file >= 0 && !run->inputs[i].data; file--)
      TRY(shardc_file_find(run->files[file], name, &run->inputs[i]));
    REQUIRE(run->inputs[i].data, "input '%s' is in none of the files given by --inputs", name);
  }
  return NULL;
}

// The first call scatters the inputs, and the last gathers the results if they are wanted. The
// others only run on the shards, unless --whole-tensors is given.
static bool moves_whole_tensors(const Arguments *arguments, int call) {
  return call == 0 || (arguments->outputs && call == arguments->calls - 1);
}

static ShardcStatus make_calls(TimedRun *run) {
  const ShardcFunctionInfo *function = run->function;
  for (int call = 0; call < run->arguments.calls; call++) {
    bool gathers = run->arguments.whole_tensors || moves_whole_tensors(&run->arguments, call);
    double start = seconds_now();
    TRY(gathers ? shardc_session_call(run->session, function->name, run->inputs,
                                      function->input_count, run->results, function->output_count)
                : shardc_session_repeat(run->session));
    run->seconds[call] = seconds_now() - start;
  }
  return NULL;
}

static ShardcStatus write_results(TimedRun *run, bool writes) {
  const ShardcFunctionInfo *function = run->function;
  for (int i = 0; i < function->output_count; i++)
    run->names[i] = function->outputs[i].name;
  for (int i = 0; i < function->update_count; i++) {
    const ShardcTensorInfo *state =
        &shardc_library_info(run->library)->parameters[function->updates[i].parameter];
    ShardcTensor *tensor = &run->results[function->output_count + i];
    *tensor = (ShardcTensor){NULL, state->type, state->rank};
    for (int dim = 0; dim < state->rank; dim++)
      tensor->shape[dim] = state->shape[dim];
    if (!(tensor->data = heap_allocate(&run->heap, shardc_tensor_bytes(tensor), 64)))
      return status_no_memory();
    TRY(shardc_session_read_state(run->session, state->name, tensor));
    run->names[function->output_count + i] = function->updates[i].name;
  }
  return writes ? shardc_file_write(run->arguments.outputs, run->names, run->results,
                                    function->output_count + function->update_count)
                : NULL;
}

static int compare_doubles(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The first call touches fresh memory, and the last may gather. So they are timed only if
// there are no other calls.
static ShardcStatus write_stats(TimedRun *run) {
  int calls = run->arguments.calls;
  double first = run->seconds[0], *timed = run->seconds + (calls > 1);
  int count = (int)larger(1, calls - 1 - moves_whole_tensors(&run->arguments, calls - 1));
  qsort(timed, count, sizeof *timed, compare_doubles);
  ShardcStats stats = shardc_session_stats(run->session);
  Output output = output_open(run->arguments.stats);
  output_write_json(&output,
                    json_pack("{sf sf sf sI sI}", "median_seconds",
                              (timed[count / 2] + timed[(count - 1) / 2]) / 2, "min_seconds",
                              timed[0], "first_call_seconds", first, "bytes_sent",
                              (json_int_t)stats.bytes_sent, "collectives",
                              (json_int_t)stats.collectives),
                    JSON_INDENT(2) | JSON_REAL_PRECISION(6));
  output_write(&output, "\n", 1);
  return output_close(&output, NULL);
}

// Each further process writes its own file, with its rank after the name.
static ShardcStatus write_trace(const TimedRun *run, int rank) {
  if (!rank)
    return shardc_session_write_trace(run->session, run->arguments.trace);
  char *path;
  if (asprintf(&path, "%s.%d", run->arguments.trace, rank) < 0)
    return status_no_memory();
  ShardcStatus status = shardc_session_write_trace(run->session, path);
  free(path);
  return status;
}

static ShardcStatus run_model(TimedRun *run) {
  const Arguments *arguments = &run->arguments;
  TRY(shardc_library_open(arguments->model, &run->library));
  TRY(shardc_library_function(run->library, arguments->function, &run->function));
  int results = run->function->output_count + run->function->update_count;
  ALLOCATE(run, run->files, arguments->input_count);
  ALLOCATE(run, run->inputs, run->function->input_count);
  ALLOCATE(run, run->results, results);
  ALLOCATE(run, run->names, results);
  ALLOCATE(run, run->seconds, arguments->calls);
  TRY(find_inputs(run));
  TRY(shardc_session_create(run->library, &arguments->options, &run->session));
  for (int i = 0; i < arguments->input_count; i++)
    TRY(shardc_session_load(run->session, arguments->inputs[i]));
  TRY(make_calls(run));

  int rank = shardc_session_first_rank(run->session);
  if (arguments->state)
    TRY(shardc_session_save_state(run->session, arguments->state));
  if (arguments->outputs)
    TRY(write_results(run, rank == 0));
  if (arguments->stats && rank == 0)
    TRY(write_stats(run));
  return arguments->trace ? write_trace(run, rank) : NULL;
}

static void clean_up(TimedRun *run) {
  for (int i = 0; run->files && i < run->arguments.input_count; i++)
    shardc_file_close(run->files[i]);
  shardc_session_destroy(run->session);
  shardc_library_destroy(run->library);
  heap_release(run->heap);
  free(run->arguments.inputs);
}

int main(int argc, char **argv) {
  signal(SIGXFSZ, SIG_IGN); // a write past the size limit is then an error like a full disk
  TimedRun run = {parse_arguments(argc, argv)};
  ShardcStatus status = run_model(&run);
  bool failed = status != NULL;
  if (failed)
    fprintf(stderr, "shardc-run: error: %s\n", shardc_status_message(status));
  shardc_status_free(status);
  clean_up(&run);
  return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
