// The machine model behind all costs, which are in seconds.
#pragma once

#include "lib/ir/program.h"

typedef struct {
  double flops_per_second;
  double latency[MAX_MESH_AXES], bytes_per_second[MAX_MESH_AXES];
} Machine;

// The target's defaults with the user's "AXIS=LATENCY_US,GB_PER_S" overrides, which may be NULL.
bool machine_init(Machine *machine, const Program *program, bool is_gpu, char *const *links);

// A rank's share of a tensor in the call that plans are made for.
static inline double typical_bytes(const Program *program, const Layout *layout) {
  return (double)layout_local_bytes(layout, typical_place(program));
}

// One launch that sends `bytes` across the named axes in `mesh_axes`, at the slowest one's pace.
double launch_cost(const Machine *machine, unsigned mesh_axes, double bytes);
double all_reduce_bytes(double buffer_bytes, int ranks);
