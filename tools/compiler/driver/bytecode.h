// Reads MLIR bytecode, and holds it to the nesting limit of the text that it stands for.
#pragma once

#include "lib/ir/program.h"

// Like program_parse.
Program *read_bytecode(MlirContext context, const GString *data, const char *name);
