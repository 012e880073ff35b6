#include "test/fuzz/context.h"

#include "lib/ops/ops.h"
#include "lib/sharding/module.h"
#include "tools/compiler/driver/compilation.h"
#include "tools/compiler/driver/diagnostics.h"

enum { USES_PER_CONTEXT = 500 };

static char *last_error;

static MlirLogicalResult count_error(MlirDiagnostic diagnostic, void *quiet) {
  g_free(last_error);
  last_error = diagnostic_message(diagnostic);
  ((Quiet *)quiet)->errors += mlirDiagnosticGetSeverity(diagnostic) == MlirDiagnosticError;
  return mlirLogicalResultSuccess();
}

Quiet *quiet_context(void) {
  static Quiet quiet;
  if (quiet.uses++ % USES_PER_CONTEXT == 0) {
    if (quiet.context.ptr)
      mlirContextDestroy(quiet.context);
    quiet.context = context_create();
    mlirContextAttachDiagnosticHandler(quiet.context, count_error, &quiet, NULL);
  }
  quiet.errors = 0;
  return &quiet;
}

static void broken(const char *promise, const char *detail) {
  fprintf(stderr, "%s: %s\n", promise, detail);
  abort();
}

bool explained(Quiet *quiet, bool succeeded) {
  if (succeeded && quiet->errors)
    broken("a success reported an error", last_error);
  if (!succeeded && !quiet->errors)
    broken("a failure", "no error was reported");
  quiet->errors = 0;
  return succeeded;
}

void run_all_stages(Quiet *quiet, Program *program) {
  Compilation compilation = {program, &(Options){0}};
  for (Stage stage = program->stage; stage <= STAGE_LOWERED; stage++) {
    if (!explained(quiet, compile_to_stage(&compilation, stage)))
      return;
    if (!program_verify(program))
      broken(stage_name(stage), last_error);
  }
}
