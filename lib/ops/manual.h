// Builds the boundaries and the collectives of manual regions. See lib/sharding/manual.h.
#pragma once

#include "lib/ops/build.h"
#include "lib/sharding/groups.h"

// `manual` holds mesh axes, as bits. Each boundary comes with a constraint on its global side,
// which tells the planner that the work around it is meant to be spread in the same way.
Value build_to_local(Builder *b, Value x, const Layout *shards, unsigned manual);
Value build_to_global(Builder *b, Value x, const Layout *shards, unsigned manual);

Value build_rank(Builder *b, const AxisList *axes);
// Entry i of `table` on member i, as a scalar of this type.
Value build_member_value(Builder *b, DType type, const AxisList *axes, const int64_t *table);

Value build_group_all_reduce(Builder *b, Combiner combiner, Value x, const AxisList *axes);
Value build_group_all_gather(Builder *b, Value x, const AxisList *axes, int dim);
Value build_group_reduce_scatter(Builder *b, Combiner combiner, Value x, const AxisList *axes,
                                 int dim);
Value build_group_all_to_all(Builder *b, Value x, const AxisList *axes, GroupDims dims);
Value build_group_permute(Builder *b, Value x, const AxisList *axes, const int64_t *sources);
// Result `index` of a permute, with zeros on the members that have no source.
Value build_received_or_zeros(Builder *b, Op permute, int index);
