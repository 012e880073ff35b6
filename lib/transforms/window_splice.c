#include "lib/transforms/window_splice.h"

#include "lib/sharding/assignment.h"
#include "lib/sharding/layouts.h"

static Span own_positions(const ShardedWindow *sharded, int member) {
  return member_span(&sharded->positions, sharded->positions.size, member);
}

// Where a member's first position starts to read, counting the gaps of the input dilation.
static int64_t window_origin(const ShardedWindow *sharded, int member) {
  return own_positions(sharded, member).start * sharded->window.stride - sharded->window.low;
}

static bool members_are_in_phase(const ShardedWindow *sharded) {
  for (int member = 1; member < axes_ranks(&sharded->positions.axes); member++)
    if (own_positions(sharded, member).count &&
        (window_origin(sharded, member) - window_origin(sharded, 0)) %
            sharded->window.input_dilation)
      return false;
  return true;
}

DenseRun dense_run(const ShardedWindow *sharded) {
  SlidingWindow local = sharded->window;
  if (!members_are_in_phase(sharded))
    local.input_dilation = 1;
  int64_t origin = window_origin(sharded, 0), dilation = local.input_dilation;
  int64_t reach = (own_positions(sharded, 0).count - 1) * local.stride + window_extent(&local);
  local.low = ceil_divide(origin, dilation) * dilation - origin;
  int64_t length = MAX(1, ceil_divide(reach - local.low, dilation));
  return (DenseRun){length, local, reach - local.low - (length - 1) * dilation - 1};
}

// `gaps` is the distance between the places of adjacent elements in a dense run.
static int64_t place_of(const ShardedWindow *sharded, int64_t gaps, int member, int64_t element) {
  const SlidingWindow *window = &sharded->window;
  int64_t distance = element * window->input_dilation - window_origin(sharded, member);
  return distance / (sharded->only_moves ? window->stride : window->input_dilation / gaps);
}

// Where in a member's halo one of its elements is stored.
static int64_t halo_offset(const WindowSources *sources, int member, int64_t element) {
  Span runs[MAX_HALO_RUNS];
  int64_t step = halo_step(sources->halo), offset = 0;
  halo_runs(sources->halo, sources->part, member, runs);
  const Span *run = runs;
  for (; (element - run->start) % step || !run_within(*run, step, element, element + 1).count;
       run++)
    offset += run->count;
  return offset + (element - run->start) / step;
}

static Span places_on_any_member(const Splice *splice, const SpliceSource *source) {
  int64_t first = INT64_MAX, end = 0;
  for (const SpliceRun *run = source->runs; run < source->runs + splice->members; run++)
    if (run->count) {
      first = MIN(first, run->first);
      end = MAX(end, run->first + (run->count - 1) * source->period + 1);
    }
  return end ? (Span){first, end - first} : (Span){0};
}

// Two sources become one if they fill the same places on different members. In a roll, the first
// rank has the element that wraps around where the others have their neighbour's.
static bool can_merge(const Splice *splice, const SpliceSource *a, const SpliceSource *b) {
  Span places = places_on_any_member(splice, b);
  if (!same_value(a->value, b->value) || a->period != b->period || a->step != b->step ||
      !run_within(places_on_any_member(splice, a), 1, places.start, places.start + places.count)
           .count)
    return false;
  for (int member = 0; member < splice->members; member++)
    if (a->runs[member].count && b->runs[member].count)
      return false;
  return true;
}

static void merge_last_source(Splice *splice) {
  SpliceSource *all = (SpliceSource *)splice->sources->data, *last = all + splice->sources->len - 1;
  SpliceSource *other = all;
  while (other < last && !can_merge(splice, other, last))
    other++;
  for (int member = 0; other < last && member < splice->members; member++)
    if (last->runs[member].count)
      other->runs[member] = last->runs[member];
  if (other < last || !places_on_any_member(splice, last).count)
    g_array_set_size(splice->sources, splice->sources->len - 1);
}

void splice_window(Splice *splice, const ShardedWindow *sharded, const WindowSources *sources) {
  enum { BEFORE, OWN, AFTER };
  const SlidingWindow *window = &sharded->window;
  const Part *part = sources->part;
  int64_t step = window_step(window), direction = window->stride < 0 ? -1 : 1;
  int64_t gaps = sharded->only_moves || !members_are_in_phase(sharded) ? window->input_dilation : 1;
  for (int side = BEFORE; side <= AFTER; side++) {
    SpliceRun *runs =
        splice_add(splice, side == OWN ? sources->shard : sources->halo_value,
                   sharded->only_moves ? gaps : gaps * step, direction * (side == OWN ? step : 1));
    for (int member = 0; member < splice->members; member++) {
      Span own = member_span(part, part->size, member);
      int64_t bounds[] = {0, own.start, own.start + own.count, part->size};
      Span read = window_reads(window, own_positions(sharded, member), part->size);
      read = run_within(read, step, bounds[side], bounds[side + 1]);
      if (!read.count)
        continue;
      int64_t element = direction > 0 ? read.start : read.start + (read.count - 1) * step;
      runs[member] =
          (SpliceRun){place_of(sharded, gaps, member, element), read.count,
                      side == OWN ? element - own.start : halo_offset(sources, member, element)};
    }
    merge_last_source(splice);
  }
}

static bool changes_nothing(Program *program, const Splice *splice, const Layout *layout) {
  const SpliceSource *source = (const SpliceSource *)splice->sources->data;
  if (splice->sources->len != 1 || value_layout(program, source->value) != layout ||
      source->step != 1)
    return false;
  const Part *part = layout->dims[splice->dim]->parts;
  for (int member = 0; member < splice->members; member++)
    if (source->runs[member].count != member_span(part, part->size, member).count)
      return false;
  return true;
}

Value finish_splice(Builder *b, const Splice *splice, const Layout *layout) {
  if (changes_nothing(b->program, splice, layout))
    return g_array_index(splice->sources, SpliceSource, 0).value;
  if (splice->sources->len)
    return build_splice(b, splice, layout);
  Value background = splice->background;
  Layout scalar = {layout->type, 0, layout->combiner, layout->pending};
  background = build_reshard(b, background, intern_layout(b->program, &scalar), NULL);
  Value filled = build_broadcast(b, background, layout_shape(layout));
  set_result_layouts(b->program, defining_op(filled), &layout);
  return filled;
}
