// Prints MLIR's diagnostics as compilers do:
//
//   model.py:12:9: error: spmd.add: the shapes 4 x 8 and 4 x 9 do not broadcast
//           y = x + bias
//           ^
#pragma once

#include "shardc/runtime.h"
#include "tools/compiler/driver/sources.h"

#include <mlir-c/Diagnostics.h>
#include <stdio.h>

// The caller frees it.
char *diagnostic_message(MlirDiagnostic diagnostic);
// "error", "warning", "note" or "remark".
const char *diagnostic_severity(MlirDiagnostic diagnostic);

void print_message(FILE *stream, Sources *sources, SourcePlace place, const char *severity,
                   const char *message);
// With the callers of its location, and its notes.
void print_diagnostic(FILE *stream, Sources *sources, MlirDiagnostic diagnostic);

// Reports and frees a runtime's error. Returns whether there was none.
bool status_ok(MlirContext context, ShardcStatus status);
