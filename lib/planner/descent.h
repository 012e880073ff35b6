// Coordinate descent over the mesh: one axis at a time is placed throughout the whole graph, given
// the others, until none moves. On small graphs all axes then move at once.
#pragma once

#include "lib/planner/costs.h"

typedef struct Descent Descent;

Descent *descent_create(Graph *graph, const CostModel *model);
void descent_destroy(Descent *descent);

// What a launch costs beyond the machine model, in seconds.
typedef struct {
  double per_launch;
  // The baseline plan, like Megatron's, groups only reductions, and prefers all-reduces between
  // layers. In other plans, all launches that do not block are nearly free.
  bool is_baseline;
} LaunchPenalty;

// Sets the nodes' layouts to the cheapest that it finds, and returns their cost without the
// penalty. The first call tries several axes as the first to place; later calls keep the best.
double descend(Descent *descent, LaunchPenalty penalty);

// The same from the decided nodes `start` on, by moving parts of axes. An axis of 8 that shards
// heads may become 4 on the heads and 2 on the batch. That halves the activations that a rank
// reduces, and doubles the weights that it needs.
double split_axes(Descent *descent, const Node *start, LaunchPenalty penalty);

// How many routes the search has priced so far, which is most of its work.
int priced_routes(const Descent *descent);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Descent, descent_destroy)
