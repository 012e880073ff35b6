// What a localized program says about ranks: the groups of its collectives, and how its ports lie
// on the mesh. See "Localization" in docs/passes.md.
#pragma once

#include "lib/ir/function.h"
#include "lib/ir/shape.h"

// The axes of an spmd.group_* op, major first. axes_ranks is the size of each group, and
// axes_member(&axes, rank, i) is member i of the group that `rank` is in.
AxisList group_axes(Program *program, Op op);
MlirAttribute group_attr(Program *program, const AxisList *axes);

// The whole tensor behind a port, and its sharding. NULL after reporting what is wrong with it.
const Layout *port_layout(Program *program, Op function, Side side, int index);
// The shape in which every rank holds its share: each part has the size of rank 0's.
Shape padded_shape(const Layout *layout);
