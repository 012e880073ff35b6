// The algebra of axes, dimension shardings and layouts. Functions return interned, canonical forms,
// so == compares them: with x=2, the dimension 4{"x"} * 3 is the same pointer as 12{"x"}.
#pragma once

#include "lib/ir/shape.h"

bool axes_are_disjoint(Axis a, Axis b);
bool axes_overlap(const AxisList *axes, Axis axis);
bool axes_append(AxisList *axes, Axis axis); // false if the list is full
// Sets of axes are sorted major first, with neighbouring pieces of one mesh axis joined.
bool axes_add(const Mesh *mesh, AxisList *set, Axis axis);
// Takes `axis` out of the set. False, with the set unchanged, unless it lies wholly inside.
bool axes_remove(AxisList *set, Axis axis);
int mesh_axis_of(const Mesh *mesh, Axis axis); // the named axis that it is a piece of
unsigned mesh_axes_of(const Mesh *mesh, const AxisList *axes); // the same, as bits

// NULL if the parts are too many.
const DimSharding *dim_from_parts(Program *program, const Part *parts, int count);
const DimSharding *whole_dim(Program *program, Size size);
Size dim_size(const DimSharding *sharding);
bool dim_is_whole(const DimSharding *sharding);
// The sharding of a dimension whose factors, major first, have these shardings. dim_split is the
// reverse, and fails where the shards do not fall on the factors' boundaries.
const DimSharding *dim_join(Program *program, const DimSharding *const *pieces, int count);
bool dim_split(Program *program, const DimSharding *sharding, const Size *sizes, int count,
               const DimSharding **pieces);

const Layout *intern_layout(Program *program, const Layout *layout);
const Layout *whole_layout(Program *program, const Shape *shape);
const Layout *layout_with_pending(Program *program, const Layout *layout, Combiner combiner,
                                  const AxisList *pending);
const Layout *layout_finished(Program *program, const Layout *layout); // nothing pending
Shape layout_shape(const Layout *layout);
bool layout_uses_axis(const Layout *layout, Axis axis); // on a dimension, or pending
bool layout_is_whole(const Layout *layout);
unsigned differing_dims(const Layout *a, const Layout *b); // as bits
