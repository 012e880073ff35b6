// An MLIR context for harnesses, which counts errors and prints none.
#pragma once

#include "lib/ir/program.h"

typedef struct {
  MlirContext context;
  int errors, uses;
} Quiet;

// Starts an input. A context keeps all types and attributes, so it is replaced now and then.
Quiet *quiet_context(void);
// Aborts unless the result is a success without errors, or a failure with one. Returns it.
bool explained(Quiet *quiet, bool succeeded);
// Runs what is left of the pipeline. Each stage has to verify.
void run_all_stages(Quiet *quiet, Program *program);
