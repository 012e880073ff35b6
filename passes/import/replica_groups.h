// Reads which devices a StableHLO collective connects, in terms of the enclosing manual regions.
#pragma once

#include "passes/import/importer.h"

// A *position* is a rank's number along the manual axes, `scope`. The other axes are the planner's,
// so a collective has to do the same at every place along them.
typedef struct {
  AxisList scope;
  int count, size; // of the groups, and of the largest
  int *members;    // positions, `size` to a group; a smaller group ends in -1s
} ReplicaGroups;

static inline void replica_groups_clear(ReplicaGroups *groups) {
  g_free(groups->members);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ReplicaGroups, replica_groups_clear)

static inline int *group_members(const ReplicaGroups *groups, int group) {
  return groups->members + (ptrdiff_t)group * groups->size;
}

// Both return false after reporting an error.
bool require_manual_region(Importer *im, Op op);
// `lists` is the op's `replica_groups`, or its `source_target_pairs` as groups of two.
bool read_replica_groups(Importer *im, Op op, MlirAttribute lists, bool are_pairs,
                         ReplicaGroups *groups);
// The id that XLA gives the device of each rank.
int device_of_rank(const Importer *im, int rank);
int replica_count(const Importer *im);

bool groups_are_even(const ReplicaGroups *groups); // they have one size, and leave nobody out
// The axes whose groups these are, with the members in the same order. False if there are none.
bool find_group_axes(const Mesh *mesh, const ReplicaGroups *groups, AxisList *axes);
