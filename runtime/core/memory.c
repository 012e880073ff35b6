#include "runtime/core/memory.h"

#include "runtime/geometry/util.h"

#include <inttypes.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

static void *map_huge_pages(int64_t bytes) {
  char *start =
      mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED)
    return NULL;
  int64_t lead = (int64_t)(-(uintptr_t)start % HUGE_PAGE);
  if (lead)
    munmap(start, lead);
  munmap(start + lead + bytes, HUGE_PAGE - lead);
  madvise(start + lead, bytes, MADV_HUGEPAGE);
  return start + lead;
}

ShardcStatus memory_allocate(int64_t bytes, void **memory) {
  if (bytes >= HUGE_PAGE)
    *memory = map_huge_pages(round_up(bytes, HUGE_PAGE));
  else if (posix_memalign(memory, CACHE_LINE, larger(bytes, 1)) == 0)
    memset(*memory, 0, bytes);
  else
    *memory = NULL;
  return *memory ? NULL : status_error("out of memory: cannot allocate %" PRId64 " bytes", bytes);
}

void memory_release(void *memory, int64_t bytes) {
  if (bytes < HUGE_PAGE)
    free(memory);
  else if (memory)
    munmap(memory, round_up(bytes, HUGE_PAGE));
}

ShardcStatus scratch_reserve(Scratch *scratch, int64_t bytes) {
  if (scratch->data && bytes <= scratch->capacity)
    return NULL;
  bytes = larger(bytes, scratch->capacity + scratch->capacity / 2);
  scratch_release(scratch);
  TRY(memory_allocate(bytes, &scratch->data));
  scratch->capacity = bytes;
  return NULL;
}

void scratch_release(Scratch *scratch) {
  memory_release(scratch->data, scratch->capacity);
  *scratch = (Scratch){0};
}

struct Heap {
  Heap *next;
  max_align_t data[];
};

void *heap_allocate(Heap **heap, int64_t bytes, int64_t alignment) {
  Heap *block = calloc(1, sizeof(Heap) + bytes + larger(alignment - (int64_t)_Alignof(Heap), 0));
  if (!block)
    return NULL;
  block->next = *heap;
  *heap = block;
  return (char *)block->data + (-(uintptr_t)block->data & (alignment - 1));
}

void heap_release(Heap *heap) {
  for (Heap *next; heap; heap = next) {
    next = heap->next;
    free(heap);
  }
}
