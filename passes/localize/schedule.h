// Decides who sends what to whom, when a tensor moves between any two layouts.
//
// A message is what one rank's new share has in common with another's old one. In a round each rank
// sends and receives at most one, padded to the round's largest. From 10{"x"} with x=4 to the
// nested split 3, 2, 3, 2, round 0 keeps what each rank has already, and in round 1 ranks 1 and 2
// each pass one element on.
#pragma once

#include "lib/ir/ir.h"

typedef struct {
  int64_t *sources, *targets; // by member of the group; -1 is none
  int64_t sizes[MAX_RANK];    // of the largest message, along each dimension that changes
} PermuteRound;

typedef struct {
  const Layout *from, *to;
  unsigned dims;     // those that change, as bits
  AxisList group;    // the named axes that shard them
  AxisList replicas; // the pieces of those on which the old shares are equal
  GArray *rounds;    // of PermuteRound. The first sends nothing, and is never empty.
} RoundSchedule;

RoundSchedule schedule_rounds(const Mesh *mesh, const Layout *from, const Layout *to);
void round_schedule_clear(RoundSchedule *schedule);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(RoundSchedule, round_schedule_clear)
