#include "tools/compiler/driver/compilation.h"

#include "lib/ir/ir.h"
#include "tools/compiler/driver/memory_limit.h"

static bool run_one(const Compilation *c, Pass pass) {
  if (c->options->memory_limit)
    pass.run = pass_under_limit(pass.run);
  return pass_run(&pass, c->program, c->options);
}

static bool run_until(Compilation *c, const Pass *end, Stage last) {
  for (const Pass *pass = &pipeline[c->next_pass];
       pass->flag && pass != end && pass->reaches <= last; pass++, c->next_pass++)
    if (pass_is_due(pass, c->program) && !run_one(c, *pass))
      return false;
  return true;
}

bool compile_to_stage(Compilation *c, Stage last) {
  return run_until(c, NULL, last);
}

bool compile_with_pass(Compilation *c, const Pass *pass) {
  Stage stage = c->program->stage;
  if (stage > pass->latest)
    return error_at(op_location(module_op(c->program)),
                    "--%s comes too late: the module is at stage \"%s\"", pass->flag,
                    stage_name(stage));
  return (stage >= pass->earliest || run_until(c, pass, pass->earliest)) && run_one(c, *pass);
}
