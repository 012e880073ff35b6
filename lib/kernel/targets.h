// Defines a kernel's function for a target. docs/manifest.md gives the calling conventions.
#pragma once

#include "lib/kernel/llvm.h"

typedef struct {
  int lanes;          // threads that share an item
  int items_per_unit; // how many of the body's items the runtime counts as one
} KernelLaunch;

// The launch has no lanes after reporting an error.
typedef KernelLaunch KernelDefiner(Builder *module, const char *name, const Body *body);

KernelDefiner define_cpu_kernel;
KernelDefiner define_cuda_kernel;
