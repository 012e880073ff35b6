// Each solves one seeded random problem both ways, and gives the two costs.
#pragma once

#include <glib.h>

typedef struct {
  double found, least;
} Costs;

Costs compare_labellings(GRand *random);
Costs compare_plans(GRand *random);
