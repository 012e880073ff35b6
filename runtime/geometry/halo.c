#include "runtime/geometry/halo.h"

#include "runtime/geometry/util.h"

#include <string.h>

// Returns how many numbers it has read; 0 if they are no halo.
static int parse_one(const int64_t *numbers, int count, Halo *halo) {
  if (count < 2 || numbers[1] < 1 ||
      numbers[1] > smaller(MAX_HALO_READERS, (count - 2) / READER_NUMBERS))
    return 0;
  *halo = (Halo){numbers[0], numbers[1]};
  memcpy(halo->readers, numbers + 2, halo->count * sizeof(HaloReader));
  return 2 + (int)halo->count * READER_NUMBERS;
}

bool halo_parse(const int64_t *numbers, int count, Halo halos[2]) {
  int first = count <= MAX_HALO_NUMBERS ? parse_one(numbers, count, &halos[0]) : 0;
  if (!first || first == count)
    return first;
  halos[0].corner = &halos[1];
  return first + parse_one(numbers + first, count - first, &halos[1]) == count;
}

static bool is_near(int64_t distance) {
  return distance > INT32_MIN && distance < INT32_MAX;
}

static bool readers_fit(const Halo *halo, Size size) {
  const HaloReader *reader = halo->readers;
  if (size_symbols(size))
    return halo->count == 1 && window_is_shift(&reader->window) && is_near(reader->window.low) &&
           is_near(reader->positions);
  for (; reader < halo->readers + halo->count; reader++)
    if (!window_is_valid(&reader->window, reader->positions, size) ||
        window_step(&reader->window) != halo_step(halo))
      return false;
  return true;
}

static bool fits_dim(const Halo *halo, const DimSharding *from, const DimSharding *to) {
  return from->count == 1 && to->count == 1 && readers_fit(halo, from->parts->size) &&
         !size_symbols(to->parts->size) &&
         to->parts->size == axes_ranks(&to->parts->axes) * halo_room(halo, from->parts);
}

bool halo_is_valid(const Exchange *exchange) {
  const Layout *from = exchange->from, *to = exchange->to;
  const Halo *next = exchange->halo;
  if (from->type != to->type || from->rank != to->rank || !axes_equal(&from->pending, &to->pending))
    return false;
  for (int dim = 0; dim < from->rank; dim++) {
    bool has_halo = next && next->dim == dim;
    if (has_halo ? !fits_dim(next, from->dims[dim], to->dims[dim])
                 : from->dims[dim] != to->dims[dim])
      return false;
    next = has_halo ? next->corner : next;
  }
  return !next;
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

// Blocks are rounded up, so a share starts up to `slack` later than in an exact division. The same
// member's shares of two sizes therefore start at most their difference and `slack` apart.
static int64_t room_at_any_size(const HaloReader *reader, const AxisList *axes) {
  int64_t growth = reader->positions, low = reader->window.low, slack = 0;
  for (int i = 0; growth && i < axes->count; i++)
    slack += axes->axes[i].size - 1;
  int64_t before = low - smaller(growth, 0) + slack, after = larger(growth, 0) - low + slack;
  return larger(1, larger(0, before) + larger(0, after));
}

int64_t halo_room(const Halo *halo, const Part *part) {
  if (size_symbols(part->size))
    return room_at_any_size(halo->readers, &part->axes);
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

// ---- In all dimensions. Both ends of a message agree on the sizes of those that have no halo.

// The product of a rank's sizes, in the dimensions from `first` to before `end`.
static int64_t local_elements(const Layout *layout, Place place, int64_t first, int64_t end) {
  int64_t elements = 1;
  for (int64_t dim = first; dim < end; dim++)
    elements *= dim_local_size(layout->dims[dim], place);
  return elements;
}

// A halo and its dimension, with the sizes of one call.
typedef struct {
  Halo halo;
  Part part;
} SizedHalo;

static SizedHalo sized_halo(const Exchange *exchange, const Halo *halo) {
  SizedHalo sized = {*halo, *halo_part(exchange->from, halo)};
  if (size_symbols(sized.part.size)) {
    sized.part.size = size_evaluate(sized.part.size, exchange->symbols);
    sized.halo.readers->positions = larger(0, sized.part.size + halo->readers->positions);
  }
  return sized;
}

static void add_count(void *total, const HaloPiece *piece) {
  *(int64_t *)total += piece->count;
}

int64_t halo_elements(const Exchange *exchange, int sender, int receiver) {
  Place place = {sender, exchange->symbols};
  int64_t elements = 1, done = 0;
  for (const Halo *halo = exchange->halo; halo; done = halo->dim + 1, halo = halo->corner) {
    SizedHalo sized = sized_halo(exchange, halo);
    const Part *part = &sized.part;
    int64_t count = 0;
    int member = axes_position(&part->axes, sender);
    if (receiver == ALL_RECEIVERS)
      halo_pieces(&sized.halo, part, member, add_count, &count);
    else
      pieces_between(&sized.halo, part, member, axes_position(&part->axes, receiver), add_count,
                     &count);
    elements *= local_elements(exchange->from, place, done, halo->dim) * count;
  }
  return elements * local_elements(exchange->from, place, done, exchange->from->rank);
}

// A message's box, as far as the dimensions before `done`.
typedef struct {
  const Exchange *exchange;
  Place sender, receiver;
  BoxVisitor *visit;
  void *context;
  const Halo *halo; // the next one
  int64_t done;
  Box box;
} PartialBox;

// Adds `size` indices of the dimensions before `end`, which are `step` apart in the source.
static void extend_box(PartialBox *partial, int64_t end, int64_t size, int64_t step,
                       const HaloPiece *start) {
  const Layout *from = partial->exchange->from, *to = partial->exchange->to;
  int64_t source_stride = local_elements(from, partial->sender, end, from->rank);
  int64_t target_stride = local_elements(to, partial->receiver, end, to->rank);
  Box *box = &partial->box;
  box->source += start->source * source_stride;
  box->target += start->target * target_stride;
  partial->done = end;
  source_stride *= step;
  int last = box->rank - 1;
  bool continues = last >= 0 && box->source_stride[last] == size * source_stride &&
                   box->target_stride[last] == size * target_stride;
  if (size == 1 && end < from->rank)
    return;
  last += !continues;
  box->size[last] = continues ? box->size[last] * size : size;
  box->source_stride[last] = source_stride;
  box->target_stride[last] = target_stride;
  box->rank = last + 1;
}

static void complete_box(PartialBox partial);

static void add_piece(void *context, const HaloPiece *piece) {
  PartialBox partial = *(const PartialBox *)context;
  extend_box(&partial, partial.halo->dim + 1, piece->count, halo_step(partial.halo), piece);
  partial.halo = partial.halo->corner;
  complete_box(partial);
}

static void complete_box(PartialBox partial) {
  const Layout *layout = partial.exchange->from;
  int64_t end = partial.halo ? partial.halo->dim : layout->rank;
  int64_t size = local_elements(layout, partial.sender, partial.done, end);
  if (!size)
    return;
  extend_box(&partial, end, size, 1, &(HaloPiece){0});
  if (!partial.halo) {
    partial.visit(partial.context, &partial.box);
    return;
  }
  SizedHalo sized = sized_halo(partial.exchange, partial.halo);
  const AxisList *axes = &sized.part.axes;
  pieces_between(&sized.halo, &sized.part, axes_position(axes, partial.sender.rank),
                 axes_position(axes, partial.receiver.rank), add_piece, &partial);
}

void halo_boxes(const Exchange *exchange, int sender, int receiver, BoxVisitor *visit,
                void *context) {
  complete_box((PartialBox){exchange,
                            {sender, exchange->symbols},
                            {receiver, exchange->symbols},
                            visit,
                            context,
                            exchange->halo});
}
