#pragma once

#include "shardc/runtime.h"

typedef struct {
  const char *model, *function, *outputs, *stats, *trace, *state;
  const char **inputs; // the caller frees it
  int input_count;
  int calls;
  ShardcOptions options;
} Arguments;

// Exits after --help or --version, and with status 2 after a mistake.
Arguments parse_arguments(int argc, char **argv);
