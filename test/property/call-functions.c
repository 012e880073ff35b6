// Calls many functions of one compiled library in one session.
//
//   call-functions LIBRARY INPUTS OUTPUTS < calls
//
// A line "FUNCTION FROM TO" takes each input from the tensor FROM/NAME and stores each result as
// TO/NAME. Parameters have their own names, and state starts afresh. It answers "TO sent BYTES in
// LAUNCHES" or "TO error MESSAGE".
#include "shardc/runtime.h"

#include <glib.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct {
  ShardcLibrary *library;
  ShardcSession *session;
  ShardcTensorFile *inputs;
  GPtrArray *names;
  GArray *results;
} Runner;

static void require(ShardcStatus status) {
  if (status) {
    fprintf(stderr, "call-functions: %s\n", shardc_status_message(status));
    exit(EXIT_FAILURE);
  }
}

static ShardcTensor input(Runner *runner, const char *label, const char *name) {
  g_autofree char *key = g_strconcat(label, "/", name, NULL);
  ShardcTensor tensor;
  require(shardc_file_find(runner->inputs, key, &tensor));
  return tensor;
}

static void keep(Runner *runner, const char *label, const char *name, ShardcTensor tensor) {
  tensor.data = g_memdup2(tensor.data, shardc_tensor_bytes(&tensor));
  g_ptr_array_add(runner->names, g_strconcat(label, "/", name, NULL));
  g_array_append_val(runner->results, tensor);
}

static void free_result(void *tensor) {
  g_free(((ShardcTensor *)tensor)->data);
}

static void call(Runner *runner, const char *name, const char *from, const char *to) {
  const ShardcTensorInfo *parameters = shardc_library_info(runner->library)->parameters;
  const ShardcFunctionInfo *function;
  require(shardc_library_function(runner->library, name, &function));
  g_autofree ShardcTensor *inputs = g_new0(ShardcTensor, function->input_count + 1);
  g_autofree ShardcTensor *outputs = g_new0(ShardcTensor, function->output_count + 1);
  for (int i = 0; i < function->input_count; i++)
    inputs[i] = input(runner, from, function->inputs[i].name);
  for (int i = 0; i < function->update_count; i++) {
    const char *state = parameters[function->updates[i].parameter].name;
    ShardcTensor tensor = input(runner, from, state);
    require(shardc_session_set_parameter(runner->session, state, &tensor));
  }

  ShardcStatus status = shardc_session_call(runner->session, name, inputs, function->input_count,
                                            outputs, function->output_count);
  if (status) {
    printf("%s error %s\n", to, shardc_status_message(status));
    shardc_status_free(status);
    return;
  }
  ShardcStats stats = shardc_session_stats(runner->session);
  printf("%s sent %" G_GINT64_FORMAT " in %" G_GINT64_FORMAT "\n", to, stats.bytes_sent,
         stats.collectives);
  for (int i = 0; i < function->output_count; i++)
    keep(runner, to, function->outputs[i].name, outputs[i]);
  for (int i = 0; i < function->update_count; i++) {
    const ShardcUpdateInfo *update = &function->updates[i];
    ShardcTensor tensor = {0};
    require(
        shardc_session_read_state(runner->session, parameters[update->parameter].name, &tensor));
    keep(runner, to, update->name, tensor);
  }
}

int main(int argc, char **argv) {
  if (argc != 4) {
    fputs("usage: call-functions LIBRARY INPUTS OUTPUTS < calls\n", stderr);
    return EXIT_FAILURE;
  }
  g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
  g_autoptr(GArray) results = g_array_new(false, false, sizeof(ShardcTensor));
  g_array_set_clear_func(results, free_result);
  Runner runner = {.names = names, .results = results};
  require(shardc_library_open(argv[1], &runner.library));
  require(shardc_file_open(argv[2], &runner.inputs));
  require(shardc_session_create(runner.library, NULL, &runner.session));
  if (shardc_library_info(runner.library)->parameter_count > 0)
    require(shardc_session_load(runner.session, argv[2]));

  char function[256], from[256], to[256];
  while (scanf("%255s %255s %255s", function, from, to) == 3)
    call(&runner, function, from, to);

  require(shardc_file_write(argv[3], (const char *const *)names->pdata,
                            (const ShardcTensor *)results->data, (int32_t)results->len));
  shardc_session_destroy(runner.session);
  shardc_file_close(runner.inputs);
  shardc_library_destroy(runner.library);
  return EXIT_SUCCESS;
}
