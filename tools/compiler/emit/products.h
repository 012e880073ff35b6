// The files of a compiled model. Each function returns NULL after reporting an error.
#pragma once

#include "tools/compiler/emit/emit.h"

// `symbol` names the ShardcModel. A shared library also calls it shardc_model.
GString *compile_object(Program *program, const Options *options, const char *symbol,
                        bool is_shared);
GString *link_library(Program *program, const GString *object, const Options *options,
                      MlirLocation location);
GString *write_header(Program *program, const char *symbol);

// The op of that name in a lowered module, or NO_OP.
MlirOperation find_declaration(Program *program, const char *name);
