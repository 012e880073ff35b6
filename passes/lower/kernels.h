// Generates the code of each distinct spmd.kernel once.
#pragma once

#include "lib/kernel/targets.h"
#include "passes/lower/manifest.h"

typedef struct {
  Manifest *manifest;
  Builder module; // gets the kernels' functions
  KernelDefiner *define;
  GHashTable *steps; // the attributes of a step, by the structure of its kernel
} Kernels;

// A new reference to the attributes of the kernel's step. They are empty if it has nothing to do,
// and NULL after reporting an error.
json_t *kernel_attributes(Kernels *kernels, Op kernel);
