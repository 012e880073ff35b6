// --spmd-grad. It runs before propagation, so that forward and backward are planned together.
#include "lib/transforms/differentiate.h"
#include "passes/passes.h"

bool grad(Program *program, const Options *options G_GNUC_UNUSED) {
  return differentiate_program(program);
}
