// The machine that a program is planned for. Its figures are round estimates, not measurements.
#pragma once

#include "lib/ir/program.h"
#include "lib/support/options.h"

typedef struct {
  double latency_seconds, bytes_per_second;
} Interconnect;

typedef struct {
  double flops_per_second, memory_bytes_per_second; // of one rank
  double memory_bytes; // of a rank's own device, or 0 if it uses the host's
  double kernel_launch_seconds;
  // Plans pay this many times the time of their arithmetic. All of them do the same useful work, so
  // that is a price on what ranks repeat.
  double repeated_work_factor;
  // The bytes that a collective must save to be worth a launch beyond the baseline plan's.
  double extra_launch_bytes;
  // The most permutes by which an engine sends a rank's blocks one by one. 0 for our runtime, whose
  // permute is one launch.
  int permute_rounds;
  Interconnect links[MAX_MESH_AXES]; // between the ranks along each mesh axis
} Machine;

// The target's machine, with the options' links. False after reporting a malformed link.
bool machine_init(Machine *machine, const Program *program, const Options *options);
// The same with the prices that plans are compared by. They differ from the true times where a plan
// would otherwise rely on a guess: in arithmetic, memory traffic, and the default link's latency.
bool machine_init_for_planning(Machine *machine, const Program *program, const Options *options);
