// From a program at any stage to native code.
#pragma once

#include "tools/compiler/emit/emit.h"

// Links against the runtime that this process has loaded; `output.runtime_folder` is not read.
bool compile_program(Program *program, const Options *options, EmitRequest output);
