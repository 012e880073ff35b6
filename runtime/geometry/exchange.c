#include "runtime/geometry/exchange.h"

#include <string.h>

static int64_t min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static int64_t max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

// ---- One dimension

// A share of one dimension, as `count` ascending runs of `length` consecutive indices.
typedef struct {
  int64_t count, length, first;
  int outer_parts;
  int64_t counts[MAX_PARTS], strides[MAX_PARTS];
} Runs;

static Runs runs_of(const Cut *cut, Place place) {
  Runs runs = {.count = 1, .length = 1};
  int64_t stride = 1;
  for (int i = cut->count - 1; i >= 0; i--) {
    Span span = part_span(&cut->parts[i], place);
    runs.first += span.start * stride;
    if (!runs.outer_parts && runs.length == stride) {
      runs.length *= span.count;
    } else {
      runs.counts[runs.outer_parts] = span.count;
      runs.strides[runs.outer_parts++] = stride;
      runs.count *= span.count;
    }
    stride *= size_evaluate(cut->parts[i].size, place.symbols);
  }
  if (!runs.length)
    runs.count = 0;
  return runs;
}

static int64_t run_start(const Runs *runs, int64_t run) {
  int64_t start = runs->first;
  for (int i = 0; i < runs->outer_parts; run /= runs->counts[i++])
    start += run % runs->counts[i] * runs->strides[i];
  return start;
}

// Walks along what two shares of a dimension have in common.
typedef struct {
  Runs source, target;
  int64_t source_run, target_run;
} Walk;

// `count` evenly spaced stretches of `length` local indices.
typedef struct {
  int64_t source, target, length;
  int64_t count, source_step, target_step;
} Pattern;

static Walk walk_start(const Exchange *exchange, int dim, int holder, int receiver) {
  return (Walk){runs_of(exchange->from->dims[dim], (Place){holder, exchange->symbols}),
                runs_of(exchange->to->dims[dim], (Place){receiver, exchange->symbols})};
}

// The next stretch, or a pattern whose count is 0.
static Pattern next_stretch(Walk *walk) {
  const Runs *source = &walk->source, *target = &walk->target;
  while (walk->source_run < source->count && walk->target_run < target->count) {
    int64_t source_start = run_start(source, walk->source_run);
    int64_t target_start = run_start(target, walk->target_run);
    int64_t start = max(source_start, target_start);
    int64_t end = min(source_start + source->length, target_start + target->length);
    Pattern stretch = {walk->source_run * source->length + start - source_start,
                       walk->target_run * target->length + start - target_start, end - start, 1};
    if (end == source_start + source->length)
      walk->source_run++;
    else
      walk->target_run++;
    if (start < end)
      return stretch;
  }
  return (Pattern){0};
}

static bool extend_pattern(Pattern *pattern, Pattern next) {
  if (!next.count || next.length != pattern->length)
    return false;
  if (pattern->count == 1) {
    pattern->source_step = next.source - pattern->source;
    pattern->target_step = next.target - pattern->target;
  }
  if (next.source != pattern->source + pattern->count * pattern->source_step ||
      next.target != pattern->target + pattern->count * pattern->target_step)
    return false;
  pattern->count++;
  return true;
}

static bool same_part_sizes(const Cut *a, const Cut *b) {
  for (int i = 0; i < a->count; i++)
    if (i >= b->count || a->parts[i].size != b->parts[i].size)
      return false;
  return a->count == b->count;
}

static int64_t common_indices(const Exchange *exchange, int dim, int holder, int receiver) {
  const Cut *from = exchange->from->dims[dim], *to = exchange->to->dims[dim];
  if (same_part_sizes(from, to)) {
    int64_t count = 1;
    for (int i = 0; i < from->count; i++) {
      Span a = part_span(&from->parts[i], (Place){holder, exchange->symbols});
      Span b = part_span(&to->parts[i], (Place){receiver, exchange->symbols});
      count *= max(0, min(a.start + a.count, b.start + b.count) - max(a.start, b.start));
    }
    return count;
  }
  int64_t count = 0;
  Walk walk = walk_start(exchange, dim, holder, receiver);
  for (Pattern stretch; (stretch = next_stretch(&walk)).count;)
    count += stretch.length;
  return count;
}

static int64_t common_elements(const Exchange *exchange, int holder, int receiver) {
  int64_t count = 1;
  for (int dim = 0; count && dim < exchange->from->rank; dim++)
    count *= common_indices(exchange, dim, holder, receiver);
  return count;
}

// ---- Boxes

typedef struct {
  int64_t size, source_stride, target_stride;
} Loop;

// A box with any number of dimensions, innermost first.
typedef struct {
  int count;
  int64_t source, target;
  Loop loops[2 * MAX_RANK + 1];
} Nest;

typedef struct {
  const Exchange *exchange;
  int holder, receiver;
  BoxVisitor *visit;
  void *context;
} BoxSearch;

static void wrap_nest(Nest *nest, Loop loop) {
  Loop *inner = &nest->loops[nest->count - 1];
  if (loop.source_stride == inner->size * inner->source_stride &&
      loop.target_stride == inner->size * inner->target_stride)
    inner->size *= loop.size;
  else if (loop.size > 1)
    nest->loops[nest->count++] = loop;
}

static void visit_nest(const BoxSearch *search, Nest nest) {
  if (nest.count > MAX_BOX_RANK) {
    Loop outer = nest.loops[--nest.count];
    for (int64_t i = 0; i < outer.size; i++) {
      visit_nest(search, nest);
      nest.source += outer.source_stride;
      nest.target += outer.target_stride;
    }
    return;
  }
  Box box = {nest.count, nest.source, nest.target};
  for (int dim = 0; dim < box.rank; dim++) {
    Loop loop = nest.loops[box.rank - 1 - dim];
    box.size[dim] = loop.size;
    box.source_stride[dim] = loop.source_stride;
    box.target_stride[dim] = loop.target_stride;
  }
  search->visit(search->context, &box);
}

// Wraps `inner` in each pattern of `dim`, whose local strides are given, and goes on outwards.
static void find_boxes(const BoxSearch *search, const Nest *inner, int dim, int64_t source_stride,
                       int64_t target_stride) {
  if (dim < 0) {
    visit_nest(search, *inner);
    return;
  }
  Walk walk = walk_start(search->exchange, dim, search->holder, search->receiver);
  for (Pattern next = next_stretch(&walk); next.count;) {
    Pattern pattern = next;
    do
      next = next_stretch(&walk);
    while (extend_pattern(&pattern, next));
    Nest nest = *inner;
    nest.source += pattern.source * source_stride;
    nest.target += pattern.target * target_stride;
    wrap_nest(&nest, (Loop){pattern.length, source_stride, target_stride});
    wrap_nest(&nest, (Loop){pattern.count, pattern.source_step * source_stride,
                            pattern.target_step * target_stride});
    find_boxes(search, &nest, dim - 1, source_stride * walk.source.count * walk.source.length,
               target_stride * walk.target.count * walk.target.length);
  }
}

void exchange_boxes(const Exchange *exchange, int holder, int receiver, BoxVisitor *visit,
                    void *context) {
  BoxSearch search = {exchange, holder, receiver, visit, context};
  find_boxes(&search, &(Nest){.count = 1, .loops = {{1, 1, 1}}}, exchange->from->rank - 1, 1, 1);
}

int64_t box_elements(const Box *box) {
  int64_t elements = 1;
  for (int dim = 0; dim < box->rank; dim++)
    elements *= box->size[dim];
  return elements;
}

// ---- Groups

static int gcd(int a, int b) {
  return b ? gcd(b, a % b) : a;
}

static int axis_end(Axis axis) {
  return axis.stride * axis.size;
}

// Adds an axis to a list that is sorted major first, joining it with those that it touches. Two
// pieces of one mesh axis that do not nest, such as halves and thirds, join as well.
static void unite_axis(AxisList *list, Axis axis) {
  if (axis.size == 1)
    return;
  int at = 0;
  for (int i = 0; i < list->count; i++) {
    Axis other = list->axes[i];
    bool above = other.stride > axis_end(axis) && other.stride % axis_end(axis) == 0;
    bool below = axis.stride > axis_end(other) && axis.stride % axis_end(other) == 0;
    if (above || below) {
      at += above;
      continue;
    }
    memmove(&list->axes[i], &list->axes[i + 1], (size_t)(--list->count - i) * sizeof(Axis));
    int stride = gcd(axis.stride, other.stride);
    int end = axis_end(axis) / gcd(axis_end(axis), axis_end(other)) * axis_end(other);
    unite_axis(list, (Axis){(uint16_t)stride, (uint16_t)(end / stride)});
    return;
  }
  memmove(&list->axes[at + 1], &list->axes[at], (size_t)(list->count++ - at) * sizeof(Axis));
  list->axes[at] = axis;
}

static void unite_axes(AxisList *list, const AxisList *axes, int first) {
  for (int i = first; i < axes->count; i++)
    unite_axis(list, axes->axes[i]);
}

// The pieces of the operand's pending axes that are no longer pending in the result.
static AxisList finished_axes(const Exchange *exchange) {
  AxisList pending = {0}, kept = {0}, finished = {0};
  unite_axes(&pending, &exchange->from->pending, 0);
  unite_axes(&kept, &exchange->to->pending, 0);
  for (int i = 0; i < pending.count; i++) {
    int start = pending.axes[i].stride, end = axis_end(pending.axes[i]);
    for (int j = 0; j < kept.count; j++)
      if (kept.axes[j].stride >= start && axis_end(kept.axes[j]) <= end) {
        int above = axis_end(kept.axes[j]);
        unite_axis(&finished, (Axis){(uint16_t)above, (uint16_t)(end / above)});
        end = kept.axes[j].stride;
      }
    unite_axis(&finished, (Axis){(uint16_t)start, (uint16_t)(end / start)});
  }
  return finished;
}

static int common_prefix(const AxisList *a, const AxisList *b) {
  int count = 0;
  while (count < a->count && count < b->count && a->axes[count].stride == b->axes[count].stride &&
         a->axes[count].size == b->axes[count].size)
    count++;
  return count;
}

AxisList exchange_group(const Exchange *exchange) {
  if (collective_reduces(exchange->kind))
    return finished_axes(exchange);
  AxisList group = {0};
  for (int dim = 0; dim < exchange->from->rank; dim++) {
    const Cut *from = exchange->from->dims[dim], *to = exchange->to->dims[dim];
    bool aligned = same_part_sizes(from, to);
    for (int i = 0; i < max(from->count, to->count); i++) {
      int kept = aligned ? common_prefix(&from->parts[i].axes, &to->parts[i].axes) : 0;
      if (i < from->count)
        unite_axes(&group, &from->parts[i].axes, kept);
      if (i < to->count)
        unite_axes(&group, &to->parts[i].axes, kept);
    }
  }
  return group;
}

// ---- Who sends

static bool same_term(const Layout *layout, int a, int b) {
  return axes_position(&layout->pending, a) == axes_position(&layout->pending, b);
}

static bool same_share(const Layout *layout, int a, int b) {
  for (int dim = 0; dim < layout->rank; dim++)
    for (int i = 0; i < layout->dims[dim]->count; i++) {
      const AxisList *axes = &layout->dims[dim]->parts[i].axes;
      if (axes_position(axes, a) != axes_position(axes, b))
        return false;
    }
  return same_term(layout, a, b);
}

// A rank's place among the members of its group that hold its share.
typedef struct {
  int index, count;
} Replica;

static Replica replica_of(const Layout *layout, const AxisList *group, int rank) {
  Replica replica = {0};
  for (int position = 0, members = axes_ranks(group); position < members; position++) {
    int member = axes_member(group, rank, position);
    if (member == rank)
      replica.index = replica.count;
    replica.count += same_share(layout, member, rank);
  }
  return replica;
}

// What `sender` gives to `only`, or if that is negative to all other ranks.
static int64_t elements_served(const Exchange *exchange, const AxisList *group, int sender,
                               int only) {
  Replica replica = replica_of(exchange->from, group, sender);
  int64_t total = 0;
  for (int position = 0, turn = 0, members = axes_ranks(group); position < members; position++) {
    int receiver = axes_member(group, sender, position);
    if ((replica.count == 1 && only >= 0 && receiver != only) ||
        !same_term(exchange->from, sender, receiver) ||
        same_share(exchange->from, sender, receiver))
      continue;
    int64_t elements = common_elements(exchange, sender, receiver);
    if (elements && turn++ % replica.count == replica.index && (only < 0 || receiver == only))
      total += elements;
  }
  return total;
}

int64_t exchange_elements(const Exchange *exchange, int sender, int receiver) {
  int64_t common = common_elements(exchange, sender, receiver);
  if (!common || sender == receiver || collective_reduces(exchange->kind))
    return common;
  AxisList group = exchange_group(exchange);
  return elements_served(exchange, &group, sender, receiver);
}

static int share_count(const Layout *layout) {
  int count = 1;
  for (int dim = 0; dim < layout->rank; dim++)
    for (int i = 0; i < layout->dims[dim]->count; i++)
      count *= axes_ranks(&layout->dims[dim]->parts[i].axes);
  return count;
}

static AxisList cutting_axes(const Layout *layout) {
  AxisList axes = {0};
  for (int dim = 0; dim < layout->rank; dim++)
    for (int i = 0; i < layout->dims[dim]->count; i++)
      unite_axes(&axes, &layout->dims[dim]->parts[i].axes, 0);
  return axes;
}

// Whether the same axes cut both sides, so that each element has one place to go.
static bool is_one_to_one(const Exchange *exchange) {
  AxisList from = cutting_axes(exchange->from), to = cutting_axes(exchange->to);
  return from.count == to.count && common_prefix(&from, &to) == from.count &&
         share_count(exchange->from) == axes_ranks(&from) &&
         share_count(exchange->to) == axes_ranks(&to);
}

int64_t exchange_bytes_sent(const Exchange *exchange, int rank) {
  Place place = {rank, exchange->symbols};
  AxisList group = exchange_group(exchange);
  int64_t members = axes_ranks(&group), element_bytes = dtype_bytes(exchange->from->type);
  switch (exchange->kind) {
  case COLLECTIVE_ALL_REDUCE:
    return 2 * layout_local_bytes(exchange->from, place) * (members - 1) / members;
  case COLLECTIVE_REDUCE_SCATTER:
    return layout_local_bytes(exchange->from, place) * (members - 1) / members;
  case COLLECTIVE_ALL_GATHER:
    members = max(1, share_count(exchange->from) / share_count(exchange->to));
    return layout_local_bytes(exchange->to, place) * (members - 1) / members;
  default:
    if (is_one_to_one(exchange))
      return layout_local_bytes(exchange->from, place) -
             common_elements(exchange, rank, rank) * element_bytes;
    return elements_served(exchange, &group, rank, -1) * element_bytes;
  }
}
