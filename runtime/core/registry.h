// A back end registers each kernel where it defines it:
//
//   static ShardcStatus cpu_argsort(ShardcRank *rank, const ArgsortStep *step) { ... }
//   REGISTER_KERNEL(argsort, ArgsortStep, cpu_argsort);
//
// The linker gathers the registrations of each shared library into one array.
#pragma once

#include "runtime/core/backend.h"

#include <string.h>

// A file that is compiled once per instruction set gets a higher level for each newer one.
#ifndef ISA_LEVEL
#define ISA_LEVEL 0
#endif

typedef struct {
  const char *name;
  DeviceKernel *kernel;
  int isa_level;
} RegisteredKernel;

#define REGISTER_KERNEL(name, Descriptor, function)                                                \
  static ShardcStatus name##_untyped(ShardcRank *rank, const void *step) {                         \
    return function(rank, (const Descriptor *)step);                                               \
  }                                                                                                \
  static const RegisteredKernel name##_row = {#name, name##_untyped, ISA_LEVEL};                   \
  static const RegisteredKernel *const name##_entry                                                \
      __attribute__((used, section("shardc_kernels"))) = &name##_row

// Returns the kernel of that name with the highest level up to `isa_level`, or NULL.
static inline DeviceKernel *find_registered_kernel(const char *name, int isa_level) {
  extern const RegisteredKernel *const first_kernel[] __asm__("__start_shardc_kernels");
  extern const RegisteredKernel *const kernels_end[] __asm__("__stop_shardc_kernels");
  const RegisteredKernel *best = NULL;
  for (const RegisteredKernel *const *row = first_kernel; row < kernels_end; row++)
    if ((*row)->isa_level <= isa_level && (!best || (*row)->isa_level > best->isa_level) &&
        strcmp((*row)->name, name) == 0)
      best = *row;
  return best ? best->kernel : NULL;
}
