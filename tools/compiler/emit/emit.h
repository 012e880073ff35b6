// Turns a program at any stage into native code and its C header.
//
// Files appear whole or not at all.
#pragma once

#include "passes/passes.h"

typedef struct {
  const char *path;        // a name that ends in ".o" gets an object, any other a shared library
  const char *name;        // exports NAME_model; any text, which is made an identifier
  const char *header_path; // NULL writes no header
} EmitRequest;

// A library is linked against the runtime that this process has loaded. False after an error.
bool emit_model(Program *program, const Options *options, const EmitRequest *output);
