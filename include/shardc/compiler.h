// The compiler as a library. Each call does what the `shardc` command of its name does, and
// returns false after printing errors. A `model` is the path of an MLIR file, or "-" for standard
// input. An `output` of "-" is standard output; a file is written whole or not at all.
#ifndef SHARDC_COMPILER_H
#define SHARDC_COMPILER_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

// Zero is the default of every field.
typedef struct ShardcCompilerOptions {
  const char *target;   // "cpu" or "cuda"
  const char *cpu;      // LLVM's name for the CPU; the host's by default
  const char *mesh;     // new sizes of named axes, such as "dp=2,tp=4"
  bool strict;          // refuse to settle conflicts by resharding
  int64_t memory_limit; // bytes per rank for parameters plus arena
  int64_t keep_budget;  // bytes per rank for resharded copies that wait for a later user
  char **links;         // NULL-terminated "AXIS=LATENCY_US,GB_PER_S"
  FILE *errors;         // stderr by default
} ShardcCompilerOptions;

#ifdef __cplusplus
}
#endif

#endif
