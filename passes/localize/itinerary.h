// Avoids a long series of rounds, where blocks of very different sizes do not nest.
//
// From 4096{"x"} with x=96 to 4096{"y"} with y=2, a rank needs parts of 48 or 49 blocks. The blocks
// of 4096{"x":(1)2, "x":(2)48} are as small as the first, so few rounds lead there. They also nest
// in the second, so a permute and an all-gather lead on.
#pragma once

#include "lib/ir/program.h"

enum { ITINERARY_STOPS = 4 };

// The first layout, one that rounds or a gather lead to, one that digits lead to, and the last.
// Neighbours are equal where there is nothing to do, and most changes are made at once between the
// middle two.
typedef struct {
  const Layout *layouts[ITINERARY_STOPS];
} Itinerary;

Itinerary find_itinerary(Program *program, const Layout *from, const Layout *to);
