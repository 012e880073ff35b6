#include "passes/passes.h"

const Pass pipeline[] = {
#define PASS(...) {__VA_ARGS__},
#include "passes/passes.def"
    {0},
};

bool pass_is_due(const Pass *pass, const Program *program) {
  return !pass->is_optional && pass->earliest <= program->stage && program->stage <= pass->latest;
}

bool pass_run(const Pass *pass, Program *program, const Options *options) {
  if (!pass->run(program, options))
    return false;
  if (pass->reaches != STAGE_SOURCE)
    program_set_stage(program, pass->reaches);
  return true;
}
