// Preloaded, this counts a process's calls of the C library's allocators, and can fail one.
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t bytes);
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

static _Atomic int64_t allocations, failing = -1;

int64_t allocations_so_far(void) {
  return allocations;
}

// `number` counts as allocations_so_far does.
void fail_allocation(int64_t number) {
  failing = number;
}

static bool may_allocate(void) {
  if (allocations++ != failing)
    return true;
  errno = ENOMEM;
  return false;
}

void *malloc(size_t bytes) {
  return may_allocate() ? __libc_malloc(bytes) : NULL;
}

void *calloc(size_t count, size_t bytes) {
  return may_allocate() ? __libc_calloc(count, bytes) : NULL;
}

void *realloc(void *memory, size_t bytes) {
  return may_allocate() ? __libc_realloc(memory, bytes) : NULL;
}

int posix_memalign(void **memory, size_t alignment, size_t bytes) {
  return may_allocate() && (*memory = __libc_memalign(alignment, bytes)) ? 0 : ENOMEM;
}
