// The halos that sharded windows need, as the IR writes them and as the planner prices them.
#pragma once

#include "lib/sharding/assignment.h"
#include "runtime/geometry/halo.h"

MlirAttribute halo_attr(MlirContext context, const Halo *halo);
// What a collective does to its operand `index`, at the largest sizes. The halo of an spmd.halo is
// interned, or NULL if it is malformed.
Exchange op_exchange(Program *program, Op op, int index);

// The axes that shard a window's factor; NULL if none do.
const AxisList *window_axes(const Assignment *assignment, const WindowSlot *slot);
// Whether the op reads an operand through a window along a sharded dimension, and lacks its halos.
bool needs_halos(Op op, const Rule *rule, const Assignment *assignment);
Halo window_halo(const Rule *rule, const WindowSlot *slot); // for an operand's window alone

// What one member sends and receives, in elements along the dimension and in runs of them.
typedef struct {
  int64_t sent, received;
  int32_t sent_pieces, received_pieces;
} HaloTraffic;

// One entry for each member of the part's axes. It lives as long as the program.
const HaloTraffic *halo_traffic(Program *program, const Halo *halo, const Part *part);
