// A file that appears whole or not at all. Errors are kept until it is closed.
#pragma once

#include "runtime/core/status.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct {
  const char *path;
  char *target, *temporary; // NULL for a pipe, device or standard stream, written directly
  bool is_nameless;         // `temporary` exists only once the file is complete
  FILE *stream;
  int error;
} Output;

Output output_open(const char *path);
void output_write(Output *output, const void *data, int64_t bytes);
// Consumes `value`, which is NULL if making it ran out of memory.
void output_write_json(Output *output, json_t *value, size_t flags);
// Puts the file in place, unless `status` or a write failed. Returns that failure.
SHARDC_MUST_USE ShardcStatus output_close(Output *output, ShardcStatus status);
