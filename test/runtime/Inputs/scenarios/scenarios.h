// Uses of the C API on models that are built by hand. Each prints what its test checks.
#pragma once

#include "test/runtime/Inputs/support/model.h"

typedef struct {
  const char *name;
  void (*run)(char **arguments);
} Scenario;

// Each list ends with an empty entry.
extern const Scenario call_scenarios[], state_scenarios[], fault_scenarios[], manifest_scenarios[];

// result = first + second, in f32.
ShardcKernel add_floats;
void print_tensor(const char *label, const ShardcTensor *tensor);
ShardcTensor counting(const char *layout); // 1, 2, 3, ...

// From count_allocations.c, which a test preloads.
__attribute__((weak)) int64_t allocations_so_far(void);
__attribute__((weak)) void fail_allocation(int64_t number);
