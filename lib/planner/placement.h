// What each mesh axis does at one node, in a form from which one axis can be taken out and put
// back elsewhere while the others stay.
#pragma once

#include "lib/sharding/assignment.h"
#include "lib/sharding/values.h"

// The stretch of a factor that an axis cuts. With {3, 64}, 2304 columns are cut as 3*12{axis}*64.
typedef struct {
  Size outer, inner;
} Pattern;

enum { MAX_PATTERNS = 10, MAX_ENTRIES = 16 };

typedef struct {
  int64_t count;
  Pattern at[MAX_PATTERNS]; // the first is the plain one, {1, 1}
} Patterns;

typedef struct {
  Pattern pattern;
  Axis axis;
  int16_t target;   // a factor, or MAX_FACTORS plus the way in which a pending sum passes
  int16_t is_given; // by the node's annotation
} Entry;

// Entries on the same stretch stand major first.
typedef struct {
  int64_t count;
  Entry at[MAX_ENTRIES];
} Placement;

static inline Size pattern_extent(Pattern pattern, Size size) {
  return size_divide(size_divide(size, pattern.outer), pattern.inner);
}

// For the identity rule. NULL gives no entries.
Placement annotated_placement(const Annotation *annotation);
bool placement_insert(Placement *placement, int position, Entry entry); // false if it is full
// Counts only the entries on the named `mesh_axes`. False where their patterns do not fit together.
bool placement_assignment(Program *program, const Rule *rule, const Placement *placement,
                          unsigned mesh_axes, Assignment *assignment);
