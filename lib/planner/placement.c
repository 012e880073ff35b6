#include "lib/planner/placement.h"

#include "lib/sharding/layouts.h"

bool placement_insert(Placement *placement, int position, Entry entry) {
  if (placement->count == MAX_ENTRIES)
    return false;
  Entry *at = &placement->at[position];
  memmove(at + 1, at, (placement->count++ - position) * sizeof entry);
  *at = entry;
  return true;
}

static void add_given(Placement *placement, const AxisList *axes, int target, Pattern pattern) {
  for (int i = 0; i < axes->count; i++)
    placement_insert(placement, (int)placement->count,
                     (Entry){pattern, axes->axes[i], (int16_t)target, true});
}

Placement annotated_placement(const Annotation *annotation) {
  Placement placement = {0};
  if (!annotation)
    return placement;
  const Layout *layout = annotation->layout;
  for (int dim = 0; dim < layout->rank; dim++) {
    Pattern pattern = {1, dim_size(layout->dims[dim])};
    for (int i = 0; pattern.inner != 0 && i < layout->dims[dim]->count; i++) {
      const Part *part = &layout->dims[dim]->parts[i];
      pattern.inner = size_divide(pattern.inner, part->size);
      add_given(&placement, &part->axes, dim, pattern);
      pattern.outer = size_multiply(pattern.outer, part->size);
    }
  }
  add_given(&placement, &layout->pending, MAX_FACTORS + PASS_JOINTLY, (Pattern){1, 1});
  return placement;
}

static bool share_a_part(const Entry *a, const Entry *b) {
  return a->pattern.outer == b->pattern.outer &&
         (!a->is_given || !b->is_given || a->pattern.inner == b->pattern.inner);
}

// A stretch that reaches into the next one may stop short of it only where it is cut evenly.
static bool stop_before(Part *part, Size outer, Size next) {
  if (size_divides(size_multiply(outer, part->size), next))
    return true;
  int ranks = axes_ranks(&part->axes);
  if (!size_divides(ranks, part->size) || !size_divides(outer, next))
    return false;
  part->size = size_divide(next, outer);
  return size_divides(ranks, part->size);
}

// The entries are sorted by where their stretches start.
static const DimSharding *factor_cut(Program *program, Size size, const Entry *const *entries,
                                     int count) {
  Part parts[2 * MAX_ENTRIES + 1];
  int total = 0;
  Size done = 1;
  for (int next = 0; next < count;) {
    const Entry *first = entries[next];
    Pattern pattern = first->pattern;
    Part part = {0};
    for (; next < count && share_a_part(first, entries[next]); next++) {
      if (!axes_append(&part.axes, entries[next]->axis))
        return NULL;
      if (size_divides(pattern.inner, entries[next]->pattern.inner))
        pattern.inner = entries[next]->pattern.inner;
    }
    part.size = pattern_extent(pattern, size);
    if (next < count && !stop_before(&part, pattern.outer, entries[next]->pattern.outer))
      return NULL;
    parts[total++] = (Part){size_divide(pattern.outer, done)};
    parts[total++] = part;
    done = size_multiply(pattern.outer, part.size);
  }
  parts[total++] = (Part){size_divide(size, done)};
  return dim_from_parts(program, parts, total);
}

static bool comes_before(const Program *program, const Entry *a, const Entry *b) {
  return a->target != b->target
             ? a->target < b->target
             : size_max(program, a->pattern.outer) < size_max(program, b->pattern.outer);
}

bool placement_assignment(Program *program, const Rule *rule, const Placement *placement,
                          unsigned mesh_axes, Assignment *assignment) {
  *assignment = (Assignment){0};
  const Entry *sorted[MAX_ENTRIES];
  int count = 0;
  for (const Entry *entry = placement->at; entry < placement->at + placement->count; entry++) {
    if (!(mesh_axes >> mesh_axis_of(&program->mesh, entry->axis) & 1))
      continue;
    if (entry->target >= MAX_FACTORS) {
      axes_add(&program->mesh, &assignment->passing[entry->target - MAX_FACTORS], entry->axis);
      continue;
    }
    int at = count++;
    for (; at > 0 && comes_before(program, entry, sorted[at - 1]); at--)
      sorted[at] = sorted[at - 1];
    sorted[at] = entry;
  }
  for (int first = 0, end = 0; first < count; first = end) {
    int factor = sorted[first]->target;
    while (end < count && sorted[end]->target == factor)
      end++;
    assignment->shardings[factor] =
        factor_cut(program, rule->factors[factor].size, sorted + first, end - first);
    if (!assignment->shardings[factor])
      return false;
  }
  return true;
}
