// The machine that a program is planned for. Its figures are round estimates, not measurements.
#pragma once

#include "lib/ir/program.h"
#include "lib/support/options.h"

typedef struct {
  double latency_seconds, bytes_per_second;
} Interconnect;

typedef struct {
  double flops_per_second, memory_bytes_per_second; // of one rank
  double kernel_launch_seconds;
  Interconnect links[MAX_MESH_AXES]; // between the ranks along each mesh axis
} Machine;

// The target's machine, with the options' links. False after reporting a malformed link.
bool machine_init(Machine *machine, const Program *program, const Options *options);
