#include "runtime/geometry/intersection.h"

#include "runtime/geometry/halo.h"
#include "runtime/geometry/util.h"

// ---- One dimension

// A shard of one dimension, as `count` ascending runs of `length` consecutive indices. Of
// 3*4{"x"} with x=2, rank 1 has three runs of two: 2-3, 6-7 and 10-11.
typedef struct {
  int64_t count, length, first;
  int outer_parts;
  int64_t counts[MAX_PARTS], strides[MAX_PARTS];
} IndexRuns;

static IndexRuns runs_of(const DimSharding *sharding, Place place) {
  IndexRuns runs = {.count = 1, .length = 1};
  int64_t stride = 1;
  for (int i = sharding->count - 1; i >= 0; i--) {
    Span span = part_span(&sharding->parts[i], place);
    runs.first += span.start * stride;
    if (!runs.outer_parts && runs.length == stride) {
      runs.length *= span.count;
    } else {
      runs.counts[runs.outer_parts] = span.count;
      runs.strides[runs.outer_parts++] = stride;
      runs.count *= span.count;
    }
    stride *= size_evaluate(sharding->parts[i].size, place.symbols);
  }
  if (!runs.length)
    runs.count = 0;
  return runs;
}

static int64_t run_start(const IndexRuns *runs, int64_t run) {
  int64_t start = runs->first;
  for (int i = 0; i < runs->outer_parts; run /= runs->counts[i++])
    start += run % runs->counts[i] * runs->strides[i];
  return start;
}

// Walks along what two shards of a dimension have in common.
typedef struct {
  IndexRuns source, target;
  int64_t source_run, target_run;
} Walk;

// `count` evenly spaced stretches of `length` local indices.
typedef struct {
  int64_t source, target, length;
  int64_t count, source_step, target_step;
} Overlap;

static Walk walk_start(const Exchange *exchange, int dim, int holder, int receiver) {
  return (Walk){runs_of(exchange->from->dims[dim], (Place){holder, exchange->symbols}),
                runs_of(exchange->to->dims[dim], (Place){receiver, exchange->symbols})};
}

// The next stretch, or a overlap whose count is 0.
static Overlap next_stretch(Walk *walk) {
  const IndexRuns *source = &walk->source, *target = &walk->target;
  while (walk->source_run < source->count && walk->target_run < target->count) {
    int64_t source_start = run_start(source, walk->source_run);
    int64_t target_start = run_start(target, walk->target_run);
    int64_t start = larger(source_start, target_start);
    int64_t end = smaller(source_start + source->length, target_start + target->length);
    Overlap stretch = {walk->source_run * source->length + start - source_start,
                       walk->target_run * target->length + start - target_start, end - start, 1};
    if (end == source_start + source->length)
      walk->source_run++;
    else
      walk->target_run++;
    if (start < end)
      return stretch;
  }
  return (Overlap){0};
}

static bool extend_overlap(Overlap *overlap, Overlap next) {
  if (!next.count || next.length != overlap->length)
    return false;
  if (overlap->count == 1) {
    overlap->source_step = next.source - overlap->source;
    overlap->target_step = next.target - overlap->target;
  }
  if (next.source != overlap->source + overlap->count * overlap->source_step ||
      next.target != overlap->target + overlap->count * overlap->target_step)
    return false;
  overlap->count++;
  return true;
}

bool same_part_sizes(const DimSharding *a, const DimSharding *b) {
  for (int i = 0; i < a->count; i++)
    if (i >= b->count || a->parts[i].size != b->parts[i].size)
      return false;
  return a->count == b->count;
}

static int64_t common_indices(const Exchange *exchange, int dim, int holder, int receiver) {
  const DimSharding *from = exchange->from->dims[dim], *to = exchange->to->dims[dim];
  if (same_part_sizes(from, to)) {
    int64_t count = 1;
    for (int i = 0; i < from->count; i++) {
      Span a = part_span(&from->parts[i], (Place){holder, exchange->symbols});
      Span b = part_span(&to->parts[i], (Place){receiver, exchange->symbols});
      count *= larger(0, smaller(a.start + a.count, b.start + b.count) - larger(a.start, b.start));
    }
    return count;
  }
  int64_t count = 0;
  Walk walk = walk_start(exchange, dim, holder, receiver);
  for (Overlap stretch; (stretch = next_stretch(&walk)).count;)
    count += stretch.length;
  return count;
}

int64_t common_elements(const Exchange *exchange, int holder, int receiver) {
  int64_t count = 1;
  for (int dim = 0; count && dim < exchange->from->rank; dim++)
    count *= common_indices(exchange, dim, holder, receiver);
  return count;
}

// ---- Boxes

typedef struct {
  int64_t size, source_stride, target_stride;
} BoxLoop;

// A box with any number of dimensions, innermost first.
typedef struct {
  int count;
  int64_t source, target;
  BoxLoop loops[2 * MAX_RANK + 1];
} BoxNest;

typedef struct {
  const Exchange *exchange;
  int holder, receiver;
  BoxVisitor *visit;
  void *context;
} BoxSearch;

static void wrap_nest(BoxNest *nest, BoxLoop loop) {
  BoxLoop *inner = &nest->loops[nest->count - 1];
  if (loop.source_stride == inner->size * inner->source_stride &&
      loop.target_stride == inner->size * inner->target_stride)
    inner->size *= loop.size;
  else if (loop.size > 1)
    nest->loops[nest->count++] = loop;
}

static void visit_nest(const BoxSearch *search, BoxNest nest) {
  if (nest.count > MAX_BOX_RANK) {
    BoxLoop outer = nest.loops[--nest.count];
    for (int64_t i = 0; i < outer.size; i++) {
      visit_nest(search, nest);
      nest.source += outer.source_stride;
      nest.target += outer.target_stride;
    }
    return;
  }
  Box box = {nest.count, nest.source, nest.target};
  for (int dim = 0; dim < box.rank; dim++) {
    BoxLoop loop = nest.loops[box.rank - 1 - dim];
    box.size[dim] = loop.size;
    box.source_stride[dim] = loop.source_stride;
    box.target_stride[dim] = loop.target_stride;
  }
  search->visit(search->context, &box);
}

// For each overlap along `dim`, adds its loops around `inner` and recurses into the dimension
// before it. The strides are those of `dim` in the two shards.
static void find_boxes(const BoxSearch *search, const BoxNest *inner, int dim,
                       int64_t source_stride, int64_t target_stride) {
  if (dim < 0) {
    visit_nest(search, *inner);
    return;
  }
  Walk walk = walk_start(search->exchange, dim, search->holder, search->receiver);
  for (Overlap next = next_stretch(&walk); next.count;) {
    Overlap overlap = next;
    do
      next = next_stretch(&walk);
    while (extend_overlap(&overlap, next));
    BoxNest nest = *inner;
    nest.source += overlap.source * source_stride;
    nest.target += overlap.target * target_stride;
    wrap_nest(&nest, (BoxLoop){overlap.length, source_stride, target_stride});
    wrap_nest(&nest, (BoxLoop){overlap.count, overlap.source_step * source_stride,
                               overlap.target_step * target_stride});
    find_boxes(search, &nest, dim - 1, source_stride * walk.source.count * walk.source.length,
               target_stride * walk.target.count * walk.target.length);
  }
}

void exchange_boxes(const Exchange *exchange, int holder, int receiver, BoxVisitor *visit,
                    void *context) {
  if (exchange->kind == COLLECTIVE_HALO) {
    halo_boxes(exchange, holder, receiver, visit, context);
    return;
  }
  // A row that is sent whole lands where it would lie on its holder.
  BoxSearch search = {exchange, holder, exchange->sources ? holder : receiver, visit, context};
  find_boxes(&search, &(BoxNest){.count = 1, .loops = {{1, 1, 1}}}, exchange->from->rank - 1, 1, 1);
}

int64_t box_elements(const Box *box) {
  int64_t elements = 1;
  for (int dim = 0; dim < box->rank; dim++)
    elements *= box->size[dim];
  return elements;
}
