// The placements that a node may take when some mesh axes are free to move and the others stay.
#pragma once

#include "lib/planner/costs.h"

enum { MAX_CHOICES = 256 };

typedef struct {
  const Role *role;
  const Placement *current;
  // Axes that are not active are left out of all layouts, as if the mesh lacked them.
  uint32_t active_axes, free_axes;
} Question;

// The current placement comes first, and no two give the same layouts. All arrays are interned.
typedef struct {
  int count;
  const Placement *const *placements;
  const Cost *costs;
  const Layout *const *const *columns; // per tensor, its layout under each choice
} Choices;

// `boundaries` has the strides at which annotations split mesh axes into pieces.
Choices list_choices(const CostModel *model, const GArray *boundaries, const Question *question);
