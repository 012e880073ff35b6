// Links the GPT-2 that gpt2.py has compiled into FOLDER, and prints its loss on one sentence.
//
//   cc examples/gpt2_loss.c -I FOLDER FOLDER/gpt2.so -lshardc-runtime -o gpt2_loss
//   ./gpt2_loss FOLDER/weights.safetensors

#include "gpt2.h"

#include <shardc/runtime.h>
#include <stdio.h>
#include <stdlib.h>

static void check(ShardcStatus status) {
  if (status) {
    fprintf(stderr, "error: %s\n", shardc_status_message(status));
    exit(EXIT_FAILURE);
  }
}

int main(int argc, char **argv) {
  ShardcLibrary *library;
  ShardcSession *session;
  check(shardc_library_create(&gpt2_model, &library));
  check(shardc_session_create(library, NULL, &session));
  check(shardc_session_load(session, argc > 1 ? argv[1] : "weights.safetensors"));

  // "The quick brown fox jumps over the lazy dog."
  int64_t tokens[] = {464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13};
  float loss;
  ShardcTensor ids = {tokens, SHARDC_I64, 2, {1, 10}}, output = {&loss, SHARDC_F32};
  check(shardc_session_call(session, "loss", (ShardcTensor[]){ids, ids}, 2, &output, 1));
  printf("loss %.2f\n", loss);

  shardc_session_destroy(session);
  shardc_library_destroy(library);
}
