// A launch of a kernel that the compiler has generated.
#pragma once

#include "runtime/core/rank.h"

typedef struct {
  int kernel; // in the library's tables
  int buffer_count, size_count;
  void *const *buffers;
  const int64_t *sizes;
  int64_t items;
  int64_t bytes; // of all buffers: a measure of the work
} KernelStep;
