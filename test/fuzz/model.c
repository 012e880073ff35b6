// A whole model, spmd or StableHLO: whatever the verifier accepts is compiled or refused by name.

#include "test/fuzz/context.h"
#include "test/fuzz/fuzz.h"
#include "tools/compiler/driver/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (memchr(data, 0, size)) // read_input refuses binary files
    return -1;
  Quiet *quiet = quiet_context();
  g_autoptr(GString) text = g_string_new_len((const char *)data, (gssize)size);
  g_autoptr(Program) program = parse_input(quiet->context, text, "input");
  if (explained(quiet, program))
    run_all_stages(quiet, program);
  return 0;
}
