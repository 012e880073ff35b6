// --spmd-simplify. lib/transforms/simplify.h states the form that it leaves.
#include "lib/transforms/simplify.h"
#include "passes/passes.h"

bool simplify(Program *program, const Options *options G_GNUC_UNUSED) {
  return simplify_program(program);
}
