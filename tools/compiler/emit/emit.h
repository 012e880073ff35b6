// Turns a program at STAGE_LOWERED into native code and its C header.
//
// Files appear whole or not at all.
#pragma once

#include "passes/passes.h"

typedef struct {
  const char *path;           // a name that ends in ".o" gets an object, any other a shared library
  const char *name;           // exports NAME_model; any text, which is made an identifier
  const char *header_path;    // NULL writes no header
  const char *runtime_folder; // holds libshardc-runtime and the back ends; becomes the rpath
} EmitRequest;

// `options` are those that the program was lowered with. False after reporting an error.
bool emit_model(Program *program, const Options *options, const EmitRequest *output);
