// The part of a row in which a kernel's tests of its position all have their usual outcome.
//
// A pad of 1 around 1000 elements tests `i - 1 < 1000`, unsigned, and loads under that mask. The
// test holds at every sample from the middle of the loop, so the interior is where `i - 1 >= 0` and
// `1000 - i >= 0`. There the schedule runs a second copy of the loop, without tests or masks.
// Samples only choose what to expect. Each row solves the inequalities when it runs.
#pragma once

#include "lib/kernel/lanes.h"

typedef struct {
  int nest;
  int *outcomes; // by node: 1 or 0 where it is known in the interior, and otherwise -1
  GArray *bounds;
} Interior;

// For the innermost loop of `nest`, and the tests among the `needed` nodes. NULL if no test has a
// usual outcome, or if the kernel is too small to gain.
Interior *interior_find(const Body *body, int nest, const bool *needed);
void interior_free(Interior *interior);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Interior, interior_free)

// Narrows the iterations from *begin to *end - 1 of the current row to its interior.
void emit_interior_range(Emitter *e, const Interior *interior, Value *begin, Value *end);
