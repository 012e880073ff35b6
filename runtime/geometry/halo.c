#include "runtime/geometry/halo.h"

#include "runtime/geometry/util.h"

#include <string.h>

bool halo_parse(const int64_t *numbers, int count, Halo *halo) {
  if (count < 1 + READER_NUMBERS || count > MAX_HALO_NUMBERS || count % READER_NUMBERS != 1)
    return false;
  *halo = (Halo){numbers[0], count / READER_NUMBERS};
  memcpy(halo->readers, numbers + 1, halo->count * sizeof(HaloReader));
  return true;
}

static bool is_one_fixed_part(const DimSharding *dim) {
  return dim->count == 1 && !size_symbols(dim->parts[0].size);
}

bool halo_is_valid(const Exchange *exchange) {
  const Layout *from = exchange->from, *to = exchange->to;
  const Halo *halo = exchange->halo;
  if (from->type != to->type || from->rank != to->rank || halo->dim < 0 ||
      halo->dim >= from->rank || !axes_equal(&from->pending, &to->pending))
    return false;
  for (int dim = 0; dim < from->rank; dim++)
    if (dim == halo->dim ? !is_one_fixed_part(from->dims[dim]) || !is_one_fixed_part(to->dims[dim])
                         : from->dims[dim] != to->dims[dim])
      return false;
  const Part *part = halo_part(exchange), *room = to->dims[halo->dim]->parts;
  for (const HaloReader *reader = halo->readers; reader < halo->readers + halo->count; reader++)
    if (!window_is_valid(&reader->window, reader->positions, part->size) ||
        window_step(&reader->window) != halo_step(halo))
      return false;
  return room->size == axes_ranks(&room->axes) * halo_room(halo, part);
}

// ---- Along the dimension

Span member_span(const Part *part, int64_t size, int member) {
  return part_span(&(Part){size, part->axes}, (Place){axes_member(&part->axes, 0, member)});
}

// The member whose share of `size` has this index.
static int holder_of(const Part *part, int64_t size, int64_t index) {
  int member = 0;
  for (const Axis *axis = part->axes.axes; axis < part->axes.axes + part->axes.count; axis++) {
    int64_t block = divide_up(size, axis->size), coordinate = index / block;
    member = member * axis->size + (int)coordinate;
    index -= coordinate * block;
    size = smaller(block, size - coordinate * block);
  }
  return member;
}

// Runs can only overlap if they start at the same remainder, so those stand together.
static bool run_precedes(Span a, Span b, int64_t step) {
  return a.start % step != b.start % step ? a.start % step < b.start % step : a.start < b.start;
}

// All that a member reads, as disjoint runs.
static int read_runs(const Halo *halo, const Part *part, int member, Span runs[MAX_HALO_READERS]) {
  int64_t step = halo_step(halo);
  int count = 0, joined = 0;
  for (const HaloReader *reader = halo->readers; reader < halo->readers + halo->count; reader++) {
    Span run =
        window_reads(&reader->window, member_span(part, reader->positions, member), part->size);
    if (!run.count)
      continue;
    int at = count++;
    for (; at > 0 && run_precedes(run, runs[at - 1], step); at--)
      runs[at] = runs[at - 1];
    runs[at] = run;
  }
  for (int i = 1; i < count; i++) {
    int64_t distance = runs[i].start - runs[joined].start;
    if (distance % step == 0 && distance / step <= runs[joined].count)
      runs[joined].count = larger(runs[joined].count, distance / step + runs[i].count);
    else
      runs[++joined] = runs[i];
  }
  return count ? joined + 1 : 0;
}

int halo_runs(const Halo *halo, const Part *part, int member, Span runs[MAX_HALO_RUNS]) {
  Span reads[MAX_HALO_READERS], own = member_span(part, part->size, member);
  int64_t step = halo_step(halo);
  int count = 0;
  for (int i = 0, read = read_runs(halo, part, member, reads); i < read; i++) {
    Span before = run_within(reads[i], step, 0, own.start);
    Span after = run_within(reads[i], step, own.start + own.count, part->size);
    if (before.count)
      runs[count++] = before;
    if (after.count)
      runs[count++] = after;
  }
  return count;
}

int64_t halo_room(const Halo *halo, const Part *part) {
  int64_t room = 0;
  for (int member = 0, members = axes_ranks(&part->axes); member < members; member++) {
    Span runs[MAX_HALO_RUNS];
    int64_t size = 0;
    for (int i = 0, count = halo_runs(halo, part, member, runs); i < count; i++)
      size += runs[i].count;
    room = larger(room, size);
  }
  return room;
}

static void pieces_between(const Halo *halo, const Part *part, int sender, int receiver,
                           HaloPieceVisitor *visit, void *context) {
  Span runs[MAX_HALO_RUNS], held = member_span(part, part->size, sender);
  int64_t step = halo_step(halo), stored = 0;
  for (int i = 0, count = halo_runs(halo, part, receiver, runs); i < count;
       stored += runs[i++].count) {
    Span sent = run_within(runs[i], step, held.start, held.start + held.count);
    if (sent.count)
      visit(context, &(HaloPiece){sender, receiver, sent.start - held.start,
                                  stored + (sent.start - runs[i].start) / step, sent.count});
  }
}

void halo_pieces(const Halo *halo, const Part *part, int sender, HaloPieceVisitor *visit,
                 void *context) {
  Span held = member_span(part, part->size, sender);
  int first[MAX_HALO_READERS], last[MAX_HALO_READERS]; // the members that each reader may serve
  for (int i = 0; i < halo->count; i++) {
    int64_t size = halo->readers[i].positions;
    Span readers = window_readers(&halo->readers[i].window, held, size);
    first[i] = readers.count ? holder_of(part, size, readers.start) : 0;
    last[i] = readers.count ? holder_of(part, size, readers.start + readers.count - 1) : -1;
    for (int receiver = first[i]; receiver <= last[i]; receiver++) {
      bool is_visited = false;
      for (int earlier = 0; earlier < i; earlier++)
        is_visited |= first[earlier] <= receiver && receiver <= last[earlier];
      if (!is_visited)
        pieces_between(halo, part, sender, receiver, visit, context);
    }
  }
}

// ---- In all dimensions

// A shard, as outer x along x inner elements. Both ends of a message agree on the other two.
typedef struct {
  int64_t outer, along, inner;
} ShardSides;

static ShardSides sides_of(const Exchange *exchange, const Layout *layout, int rank) {
  ShardSides sides = {1, 1, 1};
  for (int dim = 0; dim < layout->rank; dim++) {
    int64_t *side = dim < exchange->halo->dim   ? &sides.outer
                    : dim > exchange->halo->dim ? &sides.inner
                                                : &sides.along;
    *side *= dim_local_size(layout->dims[dim], (Place){rank, exchange->symbols});
  }
  return sides;
}

static int member_of(const Exchange *exchange, int rank) {
  return axes_position(&halo_part(exchange)->axes, rank);
}

static void add_count(void *total, const HaloPiece *piece) {
  *(int64_t *)total += piece->count;
}

int64_t halo_elements_sent(const Exchange *exchange, int sender) {
  ShardSides sides = sides_of(exchange, exchange->from, sender);
  int64_t count = 0;
  halo_pieces(exchange->halo, halo_part(exchange), member_of(exchange, sender), add_count, &count);
  return sides.outer * count * sides.inner;
}

int64_t halo_elements(const Exchange *exchange, int sender, int receiver) {
  ShardSides sides = sides_of(exchange, exchange->from, sender);
  int64_t count = 0;
  pieces_between(exchange->halo, halo_part(exchange), member_of(exchange, sender),
                 member_of(exchange, receiver), add_count, &count);
  return sides.outer * count * sides.inner;
}

typedef struct {
  ShardSides shard;
  int64_t room, step;
  BoxVisitor *visit;
  void *context;
} PieceBoxes;

static void add_box_dim(Box *box, int64_t size, int64_t source_stride, int64_t target_stride) {
  box->size[box->rank] = size;
  box->source_stride[box->rank] = source_stride;
  box->target_stride[box->rank++] = target_stride;
}

static void visit_box(void *context, const HaloPiece *piece) {
  const PieceBoxes *boxes = context;
  int64_t inner = boxes->shard.inner;
  Box box = {0, piece->source * inner, piece->target * inner};
  if (boxes->shard.outer > 1)
    add_box_dim(&box, boxes->shard.outer, boxes->shard.along * inner, boxes->room * inner);
  if (boxes->step > 1)
    add_box_dim(&box, piece->count, boxes->step * inner, inner);
  add_box_dim(&box, boxes->step > 1 ? inner : piece->count * inner, 1, 1);
  boxes->visit(boxes->context, &box);
}

void halo_boxes(const Exchange *exchange, int sender, int receiver, BoxVisitor *visit,
                void *context) {
  PieceBoxes boxes = {sides_of(exchange, exchange->from, sender),
                      sides_of(exchange, exchange->to, receiver).along, halo_step(exchange->halo),
                      visit, context};
  if (boxes.shard.outer && boxes.shard.inner)
    pieces_between(exchange->halo, halo_part(exchange), member_of(exchange, sender),
                   member_of(exchange, receiver), visit_box, &boxes);
}
