// The groups of the spmd.group_* collectives, and how the ports of a localized program lie on the
// mesh. See "Localization" in docs/passes.md.
#pragma once

#include "lib/ir/function.h"
#include "lib/ir/shape.h"

// The axes of an spmd.group_* op, major first. axes_ranks is the size of each group, and
// axes_member(&axes, rank, i) is member i of the group that `rank` is in.
AxisList group_axes(Program *program, Op op);
MlirAttribute group_attr(Program *program, const AxisList *axes);

static inline bool is_group_op(Op op) {
  OpKind kind = op_kind(op);
  return kind == OP_GROUP_ALL_REDUCE || kind == OP_GROUP_ALL_GATHER ||
         kind == OP_GROUP_REDUCE_SCATTER || kind == OP_GROUP_ALL_TO_ALL || kind == OP_GROUP_PERMUTE;
}

// The dimension that such an op splits into a block per member, and the one along which it joins
// the members' blocks. Either is -1 if there is none.
typedef struct {
  int split, joined;
} GroupDims;

GroupDims group_dims(Op op);
Shape group_result_shape(Shape operand, GroupDims dims, int members);
// The op's `sources`, interned, or NULL if it has none.
const int64_t *permute_sources(Program *program, Op op);
// Checks the `sources` of a permute among so many members.
bool verify_sources(Op op, int members);

// The whole tensor behind a port, and its sharding. NULL after reporting what is wrong with it.
const Layout *port_layout(Program *program, Op function, Side side, int index);
// The shape in which every rank holds its share: each part has the size of rank 0's.
Shape padded_shape(const Layout *layout);
