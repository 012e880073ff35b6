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

// Allocations that their owner, such as a library or a rank, frees all at once.
typedef struct Heap Heap;

void *heap_allocate(Heap **heap, int64_t bytes, int64_t alignment); // zeroed, or NULL
void heap_release(Heap *heap);

// Points `array` at `count` zeroed items on the owner's heap, or returns a failure from the caller.
#define ALLOCATE(owner, array, count)                                                              \
  TRY(((array) = heap_allocate(&(owner)->heap, (count) * sizeof(__typeof__(*(array))),             \
                               __alignof__(*(array))))                                             \
          ? NULL                                                                                   \
          : status_no_memory())
