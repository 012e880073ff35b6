// An spmd.splice puts a rank's share of one dimension together from runs of other tensors.
//
// For a roll by 1 of 8 elements on 2 ranks, each rank's 4 places come from two sources: its shard
// with the run {first 1, count 3, offset 0}, and its halo with {first 0, count 1, offset 0}.
#pragma once

#include "lib/ops/positions.h"

enum { FIRST_SPLICE_SOURCE = 2 }; // among the operands
// The operands of an spmd.variable_splice.
enum { MARGIN_BEFORE, SPLICED_SHARD, SPLICED_HALO, MARGIN_AFTER, VARIABLE_SPLICE_OPERANDS };

// Place first + i * period gets the source's element offset + i * step, for each i below `count`.
typedef struct {
  int64_t first, count, offset;
} SpliceRun;

typedef struct {
  Value value;
  int64_t period, step;
  SpliceRun *runs; // one for each member. A member's runs share no place.
} SpliceSource;

typedef struct {
  int dim, members; // the members are the ranks along the dimension's axes, by axes_position
  Value background; // the scalar in all other places
  GArray *sources;  // of SpliceSource
} Splice;

Splice splice_new(int dim, int members, Value background);
SpliceRun *splice_add(Splice *splice, Value value, int64_t period, int64_t step); // empty runs
void splice_clear(Splice *splice);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Splice, splice_clear)

// Before partitioning.
Value build_splice(Builder *b, const Splice *splice, const Layout *layout);
// The value of the op's table, also where that is an operand of the kernel around it; or NO_ATTR.
MlirAttribute splice_table(Op op);
// Without sources if the op's table is no constant with a row for each member.
Splice read_splice(Op op, int members);

// The same in a localized program, for a dimension that is sharded as `part`. Without a background,
// the other places may hold anything. Runs that are alike on all ranks become slices.
Value build_local_splice(Builder *b, Positions *positions, const Splice *splice, const Part *part);
