#include "passes/localize/itinerary.h"

#include "lib/cost/tuning.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/reshard.h"
#include "passes/localize/digits.h"
#include "passes/localize/schedule.h"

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

static double bytes_in_rounds(const Program *program, const Layout *from, const Layout *to) {
  g_auto(RoundSchedule) schedule = schedule_rounds(&program->mesh, from, to);
  double total = 0;
  for (guint i = 1; i < schedule.rounds->len; i++) {
    const PermuteRound *round = &g_array_index(schedule.rounds, PermuteRound, i);
    double bytes = dtype_bytes(to->type);
    for (int dim = 0; dim < to->rank; dim++)
      bytes *= (double)(schedule.dims >> dim & 1 ? round->sizes[dim]
                                                 : dim_local_size(to->dims[dim], (Place){0}));
    total += bytes;
  }
  return total;
}

// G_MAXDOUBLE unless slices, all-gathers and all-to-alls make the change.
static double bytes_in_collectives(Program *program, const Layout *from, const Layout *to) {
  Route routes[MAX_ROUTES];
  list_routes(program, from, to, routes);
  double bytes = 0;
  for (int i = 0; i < routes->count; i++)
    bytes += routes->steps[i].sent_bytes;
  return have_digits(from, to) && !count_steps(routes, OP_PERMUTE) ? bytes : G_MAXDOUBLE;
}

// Rounds pad their messages, so gathering one dimension first may send less. With x=3 and y=2,
// [{"x"}, {"y"}] becomes [{}, {"x"}] by an all-gather and an all-to-all, for 7/9 of the rounds'
// bytes.
static Itinerary gather_first_if_cheaper(Program *program, const Layout *from, const Layout *to) {
  const Layout *stop = from;
  double least = bytes_in_rounds(program, from, to);
  for (int dim = 0; dim < from->rank; dim++) {
    Layout draft = *from;
    draft.dims[dim] = whole_dim(program, dim_size(from->dims[dim]));
    const Layout *gathered = intern_layout(program, &draft);
    double bytes =
        bytes_in_collectives(program, from, gathered) + bytes_in_collectives(program, gathered, to);
    if (bytes < least) {
      least = bytes;
      stop = gathered;
    }
  }
  return (Itinerary){{from, stop, to, to}};
}

Itinerary find_itinerary(Program *program, const Layout *from, const Layout *to) {
  Itinerary direct = {{from, from, to, to}};
  if (have_digits(from, to))
    return direct;
  if (estimate_rounds(from, to) <= MOST_PERMUTE_ROUNDS)
    return gather_first_if_cheaper(program, from, to);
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
