// The halos that sharded windows need, as the IR writes them and as the planner prices them.
#pragma once

#include "lib/sharding/assignment.h"
#include "runtime/geometry/halo.h"

MlirAttribute halo_attr(MlirContext context, const Halo *halo);
// What a collective does to its operand `index`, at the largest sizes. The halo of an spmd.halo is
// interned, or NULL if it is malformed.
Exchange op_exchange(Program *program, Op op, int index);
unsigned exchange_axes(const Mesh *mesh,
                       const Exchange *exchange); // the named ones that it crosses

// Whether the op reads an operand through a window along a sharded dimension, and lacks its halos.
bool needs_halos(const Rule *rule, const Assignment *assignment);
// For an operand's window alone.
Halo window_halo(const Program *program, const Rule *rule, const WindowSlot *slot);

// What one member sends and receives, in elements along the dimension and in runs of them.
typedef struct {
  int64_t sent, received;
  int32_t sent_pieces, received_pieces;
} HaloTraffic;

// One entry for each member of the part's axes. It lives as long as the program. For a variable
// size these are bounds.
const HaloTraffic *halo_traffic(Program *program, const Halo *halo, const Part *part);

// An op that only moves elements may also cut dimensions that are not sharded. Doing that first
// takes a copy, and shrinks the halos. This is the share of them that is then left, or 1 where the
// copy would cost more. `layouts` are those of the rule's tensors.
double halo_share_after_cut(Program *program, const Rule *rule, const Assignment *assignment,
                            const Layout *const *layouts);

// What the busiest rank sends or receives for the windows of one factor.
typedef struct {
  double bytes;
  int pieces;
} HaloLoad;

HaloLoad halo_load(Program *program, const Rule *rule, const Assignment *assignment,
                   const Layout *const *layouts, int factor);
