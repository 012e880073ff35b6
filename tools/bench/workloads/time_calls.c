// Calls a model on whole tensors through the C API, and prints the median seconds of a call.
//
//   time_calls MODEL.so TENSORS OUTPUTS CALLS
#include "shardc/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void require(ShardcStatus status) {
  if (status) {
    fprintf(stderr, "time_calls: %s\n", shardc_status_message(status));
    exit(EXIT_FAILURE);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  if (argc != 5)
    return EXIT_FAILURE;
  ShardcLibrary *library;
  ShardcSession *session;
  ShardcTensorFile *file;
  const ShardcFunctionInfo *f;
  require(shardc_library_open(argv[1], &library));
  require(shardc_library_function(library, NULL, &f));
  require(shardc_session_create(library, NULL, &session));
  require(shardc_file_open(argv[2], &file));

  long calls = strtol(argv[4], NULL, 10);
  double seconds[calls];
  ShardcTensor inputs[f->input_count], outputs[f->output_count];
  const char *names[f->output_count];
  for (int i = 0; i < f->input_count; i++)
    require(shardc_file_find(file, f->inputs[i].name, &inputs[i]));
  for (int i = 0; i < f->output_count; i++) {
    outputs[i] = (ShardcTensor){0};
    names[i] = f->outputs[i].name;
  }
  for (long call = 0; call < calls; call++) {
    double start = now();
    require(shardc_session_call(session, NULL, inputs, f->input_count, outputs, f->output_count));
    seconds[call] = now() - start;
  }
  require(shardc_file_write(argv[3], names, outputs, f->output_count));
  qsort(seconds, calls, sizeof *seconds, ascending);
  printf("%g\n", seconds[calls / 2]);
}
