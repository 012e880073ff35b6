// How long ops, collectives and routes take on a machine.
#pragma once

#include "lib/cost/machine.h"
#include "lib/sharding/reshard.h"

static inline double arithmetic_seconds(const Machine *machine, double flops) {
  return flops / machine->flops_per_second;
}

// One collective in which a rank sends `bytes` across `mesh_axes`, at the pace of the slowest axis.
double transfer_seconds(const Machine *machine, unsigned mesh_axes, double bytes);

// The fastest of the routes between two layouts. Where none exists, it has no steps and takes
// IMPOSSIBLE_SECONDS.
Route find_route(Program *program, const Machine *machine, const Layout *from, const Layout *to);

// These two take ops of a partitioned program, at their largest sizes. An op takes a launch, and
// the longer of its arithmetic and its memory traffic. Only the runtime's own ops count: generated
// kernels, views and collectives give 0.
double compute_seconds(Program *program, const Machine *machine, Op op);
// An upper bound: the bytes that a ring sends on a very large group.
double collective_seconds(Program *program, const Machine *machine, Op op);

// The launches of a step. On XLA and PyTorch a permute may take several: see --spmd-localize.
int step_launches(const Machine *machine, const RouteStep *step);
