#include "lib/memory/packing.h"

#include <stdbool.h>
#include <stdlib.h>

typedef struct {
  int64_t begin, end;
} Range;

// A node of a segment tree over the steps. Its sets are sorted, with touching ranges joined.
typedef struct {
  // Taken by allocations that span all of the node's steps, but not its parent's.
  GArray *throughout;
  // Those, and all that the nodes below hold.
  GArray *anywhere;
} Segment;

static void set_add(GArray **set, Range range) {
  if (!*set)
    *set = g_array_new(false, false, sizeof(Range));
  const Range *ranges = (const Range *)(*set)->data;
  guint from = 0;
  while (from < (*set)->len && ranges[from].end < range.begin)
    from++;
  guint to = from;
  for (; to < (*set)->len && ranges[to].begin <= range.end; to++)
    range = (Range){MIN(range.begin, ranges[to].begin), MAX(range.end, ranges[to].end)};
  if (to > from)
    g_array_remove_range(*set, from, to - from);
  g_array_insert_val(*set, from, range);
}

// With `taken`, collects the sets that the allocation must avoid; without, enters it in the tree.
static void visit(Segment *tree, int node, int first, int last, const Allocation *allocation,
                  GPtrArray *taken) {
  if (allocation->last < first || last < allocation->first)
    return;
  bool spans = allocation->first <= first && last <= allocation->last;
  if (taken) {
    GArray *set = spans ? tree[node].anywhere : tree[node].throughout;
    if (set)
      g_ptr_array_add(taken, set);
  } else {
    Range range = {allocation->address, allocation->address + allocation->bytes};
    set_add(&tree[node].anywhere, range);
    if (spans)
      set_add(&tree[node].throughout, range);
  }
  if (spans)
    return;
  int middle = (first + last) / 2;
  visit(tree, 2 * node, first, middle, allocation, taken);
  visit(tree, 2 * node + 1, middle + 1, last, allocation, taken);
}

static int64_t lowest_gap(const GPtrArray *sets, int64_t bytes) {
  g_autofree guint *next = g_new0(guint, sets->len + 1);
  int64_t address = 0;
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (guint i = 0; i < sets->len; i++) {
      const GArray *set = sets->pdata[i];
      for (; next[i] < set->len && g_array_index(set, Range, next[i]).begin < address + bytes;
           next[i]++) {
        address = MAX(address, g_array_index(set, Range, next[i]).end);
        has_moved = true;
      }
    }
  }
  return address;
}

static int by_size_then_time(gconstpointer left, gconstpointer right) {
  const Allocation *a = *(Allocation *const *)left, *b = *(Allocation *const *)right;
  return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : a->first - b->first;
}

void pack_allocations(Allocation *allocations, int count, int fixed, int steps) {
  g_autofree Segment *tree = g_new0(Segment, 4 * steps);
  g_autoptr(GPtrArray) open = g_ptr_array_new(), taken = g_ptr_array_new();
  for (int i = 0; i < count; i++) {
    if (i < fixed)
      visit(tree, 1, 0, steps - 1, &allocations[i], NULL);
    else
      g_ptr_array_add(open, &allocations[i]);
  }
  g_ptr_array_sort(open, by_size_then_time);
  for (guint i = 0; i < open->len; i++) {
    Allocation *allocation = open->pdata[i];
    g_ptr_array_set_size(taken, 0);
    visit(tree, 1, 0, steps - 1, allocation, taken);
    allocation->address = lowest_gap(taken, allocation->bytes);
    visit(tree, 1, 0, steps - 1, allocation, NULL);
  }
  for (int i = 0; i < 4 * steps; i++) {
    g_clear_pointer(&tree[i].throughout, g_array_unref);
    g_clear_pointer(&tree[i].anywhere, g_array_unref);
  }
}
