// The one thing about x86 that LLVM's C API cannot tell.
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Takes LLVM's names. False also if there is no such 64-bit CPU.
bool x86_cpu_has(const char *cpu, const char *feature);

#ifdef __cplusplus
}
#endif
