// Host memory.
#pragma once

#include "runtime/core/status.h"

// Zeroed and aligned to 64 bytes. Large blocks get huge pages, and cost nothing until touched.
SHARDC_MUST_USE ShardcStatus memory_allocate(int64_t bytes, void **memory);
void memory_release(void *memory, int64_t bytes);

// Memory that is used again and again, and only grows.
typedef struct {
  void *data;
  int64_t capacity;
} Scratch;

// Growing loses the contents. On success `data` is not NULL.
SHARDC_MUST_USE ShardcStatus scratch_reserve(Scratch *scratch, int64_t bytes);
void scratch_release(Scratch *scratch);
