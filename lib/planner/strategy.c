#include "lib/planner/strategy.h"

#include "lib/sharding/layouts.h"

bool strategy_insert(Strategy *strategy, int position, AxisPlacement placed) {
  if (strategy->count == MAX_PLACEMENTS)
    return false;
  AxisPlacement *at = &strategy->at[position];
  memmove(at + 1, at, (strategy->count++ - position) * sizeof placed);
  *at = placed;
  return true;
}

static void add_given(Strategy *strategy, const AxisList *axes, int target, Subfactor subfactor) {
  for (int i = 0; i < axes->count; i++)
    strategy_insert(strategy, (int)strategy->count,
                    (AxisPlacement){subfactor, axes->axes[i], (int16_t)target, true});
}

Strategy annotated_strategy(const Annotation *annotation) {
  Strategy strategy = {0};
  if (!annotation)
    return strategy;
  const Layout *layout = annotation->layout;
  for (int dim = 0; dim < layout->rank; dim++) {
    Subfactor subfactor = {1, dim_size(layout->dims[dim])};
    for (int i = 0; subfactor.inner != 0 && i < layout->dims[dim]->count; i++) {
      const Part *part = &layout->dims[dim]->parts[i];
      subfactor.inner = size_divide(subfactor.inner, part->size);
      add_given(&strategy, &part->axes, dim, subfactor);
      subfactor.outer = size_multiply(subfactor.outer, part->size);
    }
  }
  add_given(&strategy, &layout->pending, MAX_FACTORS + PASS_JOINTLY, (Subfactor){1, 1});
  return strategy;
}

static bool share_a_part(const AxisPlacement *a, const AxisPlacement *b) {
  return a->subfactor.outer == b->subfactor.outer &&
         (!a->is_given || !b->is_given || a->subfactor.inner == b->subfactor.inner);
}

// A subfactor that overlaps the next one is shortened, which is right only if its shards are even.
static bool stop_before(Part *part, Size outer, Size next) {
  if (size_divides(size_multiply(outer, part->size), next))
    return true;
  int ranks = axes_ranks(&part->axes);
  if (!size_divides(ranks, part->size) || !size_divides(outer, next))
    return false;
  part->size = size_divide(next, outer);
  return size_divides(ranks, part->size);
}

// The placements are sorted by where their subfactors start.
static const DimSharding *factor_sharding(Program *program, Size size,
                                          const AxisPlacement *const *placements, int count) {
  Part parts[2 * MAX_PLACEMENTS + 1];
  int total = 0;
  Size done = 1;
  for (int next = 0; next < count;) {
    const AxisPlacement *first = placements[next];
    Subfactor subfactor = first->subfactor;
    Part part = {0};
    for (; next < count && share_a_part(first, placements[next]); next++) {
      if (!axes_append(&part.axes, placements[next]->axis))
        return NULL;
      if (size_divides(subfactor.inner, placements[next]->subfactor.inner))
        subfactor.inner = placements[next]->subfactor.inner;
    }
    part.size = subfactor_size(subfactor, size);
    if (next < count && !stop_before(&part, subfactor.outer, placements[next]->subfactor.outer))
      return NULL;
    parts[total++] = (Part){size_divide(subfactor.outer, done)};
    parts[total++] = part;
    done = size_multiply(subfactor.outer, part.size);
  }
  parts[total++] = (Part){size_divide(size, done)};
  return dim_from_parts(program, parts, total);
}

static bool comes_before(const Program *program, const AxisPlacement *a, const AxisPlacement *b) {
  return a->target != b->target
             ? a->target < b->target
             : size_max(program, a->subfactor.outer) < size_max(program, b->subfactor.outer);
}

bool strategy_assignment(Program *program, const Rule *rule, const Strategy *strategy,
                         unsigned mesh_axes, Assignment *assignment) {
  *assignment = (Assignment){0};
  const AxisPlacement *sorted[MAX_PLACEMENTS];
  int count = 0;
  FOR_EACH_PLACEMENT(placed, strategy) {
    if (!(mesh_axes >> mesh_axis_of(&program->mesh, placed->axis) & 1))
      continue;
    if (placed->target >= MAX_FACTORS) {
      axes_add(&program->mesh, &assignment->passing[placed->target - MAX_FACTORS], placed->axis);
      continue;
    }
    int at = count++;
    for (; at > 0 && comes_before(program, placed, sorted[at - 1]); at--)
      sorted[at] = sorted[at - 1];
    sorted[at] = placed;
  }
  for (int first = 0, end = 0; first < count; first = end) {
    int factor = sorted[first]->target;
    while (end < count && sorted[end]->target == factor)
      end++;
    assignment->shardings[factor] =
        factor_sharding(program, rule->factors[factor].size, sorted + first, end - first);
    if (!assignment->shardings[factor])
      return false;
  }
  return true;
}
