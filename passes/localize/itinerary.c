#include "passes/localize/itinerary.h"

#include "lib/cost/tuning.h"
#include "lib/sharding/layouts.h"
#include "passes/localize/digits.h"

static int dim_ranks(const DimSharding *dim) {
  AxisList axes = dim_axes(dim);
  return axes_ranks(&axes);
}

// About how many ranks one has to receive from, or to send to.
static int64_t estimate_rounds(const Layout *from, const Layout *to) {
  int64_t sources = 1, targets = 1;
  for (int dim = 0; dim < from->rank; dim++) {
    int old = dim_ranks(from->dims[dim]), new = dim_ranks(to->dims[dim]);
    sources *= (old + new - 1) / new;
    targets *= (old + new - 1) / old;
  }
  return MAX(sources, targets);
}

// Replaces each axis of `dim` by an equally large piece of one in `spare`, which loses that piece.
static bool substitute_axes(DimSharding *dim, AxisList *spare) {
  for (Part *part = dim->parts; part < dim->parts + dim->count; part++)
    for (Axis *axis = part->axes.axes; axis < part->axes.axes + part->axes.count; axis++) {
      Axis *donor = spare->axes, *end = spare->axes + spare->count;
      while (donor < end && donor->size % axis->size != 0)
        donor++;
      if (donor == end)
        return false;
      donor->size /= axis->size;
      axis->stride = donor->stride * donor->size;
    }
  return true;
}

// A sharding for `dim` of `fine` that nests in `coarse`, and still uses all of its own axes. NULL
// if there is none.
static const DimSharding *nested_in(Program *program, const Layout *fine, int dim,
                                    const DimSharding *coarse) {
  DimSharding nested = *coarse;
  AxisList spare = dim_axes(fine->dims[dim]);
  if (!substitute_axes(&nested, &spare)) { // then the coarse axes themselves may be free
    nested = *coarse;
    spare = dim_axes(coarse);
    for (int i = 0; i < spare.count; i++)
      if (layout_uses_axis(fine, spare.axes[i]))
        return NULL;
    spare = dim_axes(fine->dims[dim]);
  }
  Part *widest = nested.parts;
  for (Part *part = nested.parts; part < nested.parts + nested.count; part++)
    if (part_span(part, (Place){0}).count > part_span(widest, (Place){0}).count)
      widest = part;
  for (int i = 0; i < spare.count; i++)
    if (spare.axes[i].size > 1 && !axes_append(&widest->axes, spare.axes[i]))
      return NULL;
  return dim_from_parts(program, nested.parts, nested.count);
}

static bool have_digits(const Layout *from, const Layout *to) {
  IndexDigits digits;
  return find_index_digits(from, to, &digits);
}

Itinerary find_itinerary(Program *program, const Layout *from, const Layout *to) {
  Itinerary direct = {{from, from, to, to}};
  if (estimate_rounds(from, to) <= MOST_PERMUTE_ROUNDS || have_digits(from, to))
    return direct;
  Layout first = *from, second = *to;
  for (int dim = 0; dim < from->rank; dim++) {
    const DimSharding *old = from->dims[dim], *new = to->dims[dim];
    if (have_digits(&(Layout){.rank = 1, .dims = {old}}, &(Layout){.rank = 1, .dims = {new}}))
      continue;
    Layout *fine = dim_ranks(old) >= dim_ranks(new) ? &first : &second;
    fine->dims[dim] = nested_in(program, fine, dim, fine == &first ? new : old);
    if (!fine->dims[dim])
      return direct;
  }
  if (!have_digits(&first, &second))
    return direct;
  return (Itinerary){{from, intern_layout(program, &first), intern_layout(program, &second), to}};
}
