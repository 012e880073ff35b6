// Values that are local along some mesh axes, as they are in a manual region.
//
// A local value has an ordinary type, and a layout that leaves its manual axes out. Unlike a
// replicated value, it may differ along them. Every op means on each rank what it always means, so
// only whoever places axes must know which values are local.
//
// With x=2 and y=2, `spmd.to_local shards <[{"x"}]> over <{"x"}>` takes 8 elements to 4. The
// planner may shard those 4 over y. The operand is then [{"x", "y"}], in the very same memory.
#pragma once

#include "lib/sharding/groups.h"
#include "lib/sharding/rule.h"

static inline bool is_manual_boundary(Op op) {
  return op_kind(op) == OP_TO_LOCAL || op_kind(op) == OP_TO_GLOBAL;
}
// Whether the op is one that --spmd-lower-manual replaces.
static inline bool is_manual_op(Op op) {
  return is_manual_boundary(op) || is_group_op(op);
}
// The same, or a ragged all-to-all that the program wrote, which stays as it is. One that the
// planner added has a `reason`, and runs over axes that are not manual.
static inline bool works_on_shares(Op op) {
  return is_manual_op(op) || (op_kind(op) == OP_RAGGED_ALL_TO_ALL && !attr_flag(op, "reason"));
}

unsigned manual_axes(Program *program, Op op); // the mesh axes that its `axes` name, as bits
unsigned all_manual_axes(Program *program);    // of all regions, once they are inlined
AxisList whole_axes(const Mesh *mesh, unsigned named); // the named axes, given as bits, in full
AxisList used_axes(const Mesh *mesh, const Layout *layout); // on dimensions or pending, as a set

// ---- Boundaries. `shards` is the layout of the global tensor along the manual axes alone.

const Layout *boundary_shards(Program *program, Op boundary);
// What a sharding says of the `manual` axes. NULL after reporting, at `op`, that they do not come
// first in a dimension or do not divide it.
const Layout *manual_part(Program *program, Op op, const Layout *layout, unsigned manual);
Shape local_shape(const Layout *shards);
// The layout that holds the global tensor in the memory of the local one. Of the manual axes, only
// those in `counted` are used. NULL if a dimension would have too many parts.
const Layout *global_layout(Program *program, const Layout *local, const Layout *shards,
                            unsigned counted);

// How the other axes may shard the tensors of an op for which works_on_shares holds. The blocks
// that the members of a group hold or exchange are whole factors, major to the others.
const Rule *manual_rule(Program *program, Op op);

// ---- Which values are local

// Both are mesh axes, as bits. The result of an all-reduce is local, but does not vary.
typedef struct {
  unsigned manual;  // no layout of the value may use them
  unsigned varying; // the value may differ along them
} Locality;

typedef GHashTable Localities;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Localities, g_hash_table_unref)

Localities *find_localities(Program *program); // NULL if nothing is local
Locality locality_of(const Localities *localities, Value value);
// The locality of the value that chooses a branch or ends a loop. Other ops have none.
Locality control_locality(const Localities *localities, Op op);
// Reports a function that returns a local value.
bool check_localities(Program *program, const Localities *localities);
