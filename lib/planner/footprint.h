// The memory that a plan holds over time, and how much of it is excess.
//
// A value's excess is what a rank holds beyond the share that the annotations suggest: the whole
// divided by the axes that they put on its dimensions anywhere in the program. Take FSDP over a
// loop on 32 ranks, with 20 GiB of stacked weights. Gathering them before the loop sends least, but
// holds 20 GiB where the share is 0.6, so the excess is 19.4 GiB for as long as the loop runs.
// An argument is held anyway, so a copy of it in another layout is excess as a whole.
#pragma once

#include "lib/planner/costs.h"

// The most bytes of each kind that a rank holds at once.
typedef struct {
  double share;  // with the arguments
  double excess; // of the values that stay for long, since the others are few at a time
  int position;  // at which the share peaks
} Footprint;

// An estimate for a graph whose layouts are decided.
Footprint estimate_footprint(const Graph *graph, const CostModel *model);

// For --memory-limit: charges `price` seconds per byte alive at the unsharded program's peak.
void price_memory(Graph *graph, double price);
// Makes the search pay the model's price for the excess of each value that enters a loop.
void price_loop_entries(Graph *graph);
// What that adds to an edge between these layouts.
double excess_cost(const CostModel *model, const Edge *edge, const Layout *from, const Layout *to);

// Whether a gathered copy of the value may be dropped, and gathered again for a distant user.
bool may_copy_again(const CostModel *model, Value value);
