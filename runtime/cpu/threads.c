// Collectives between ranks that are threads. A rank reads straight from its peers' buffers.
//
// Each rank has a clock that ticks twice per collective: when it has posted its buffers, and when
// it is done with those of its peers. A small all-reduce saves the second wait: it posts a copy,
// in one of two alternating slots, and publishes its second tick together with the next first one.
#include "runtime/core/boxes.h"
#include "runtime/core/combine.h"
#include "runtime/core/counter.h"
#include "runtime/core/elements.h"
#include "runtime/cpu/pool.h"
#include "runtime/files/trace.h"

enum { SLOT_BYTES = 8 << 10, PIECE_ELEMENTS = 4096 };
static const double FAILURE_POLL_SECONDS = 0.01;

typedef struct {
  _Alignas(64) char data[SLOT_BYTES];
  _Alignas(64) AxisList readers;
  uint32_t read_by; // the tick at which each of the readers is done with it
} ReductionSlot;

typedef struct {
  Counter clock;
  _Alignas(64) const Transfer *posted;
  _Alignas(64) uint32_t ticks, shown; // so far, and how many of them the clock shows
  const void **terms;                 // room for one per rank
  ReductionSlot slots[2];
} Mailbox;

static Mailbox *mailbox_of(const ShardcRank *rank, int index) {
  return (Mailbox *)rank->world->transport + index;
}

static Mailbox *own_mailbox(const ShardcRank *rank) {
  return mailbox_of(rank, rank->index);
}

static uint32_t tick(const ShardcRank *rank) {
  Mailbox *own = own_mailbox(rank);
  counter_advance(&own->clock, ++own->ticks - own->shown);
  return own->shown = own->ticks;
}

static ShardcStatus sleep_for_peer(ShardcRank *rank, int peer, uint32_t ticks) {
  double timeout = rank->world->options.timeout_seconds, start = seconds_now();
  while (!counter_sleep(&mailbox_of(rank, peer)->clock, ticks, FAILURE_POLL_SECONDS)) {
    interruption_poll(rank);
    REQUIRE(!world_failed(rank->world), "another rank failed");
    REQUIRE(seconds_now() - start < timeout, "rank %d did not answer within %g s", peer, timeout);
  }
  return NULL;
}

static ShardcStatus wait_for_peer(ShardcRank *rank, int peer, uint32_t ticks) {
  const Counter *clock = &mailbox_of(rank, peer)->clock;
  if (peer == rank->index || counter_reached(clock, ticks))
    return NULL;
  double begin = trace_begin(rank);
  if (!counter_spin(clock, ticks, rank->world->oversubscribed))
    TRY(sleep_for_peer(rank, peer, ticks));
  trace_end(rank, begin, "waiting", "wait");
  return NULL;
}

static ShardcStatus wait_for_group(ShardcRank *rank, const AxisList *group, uint32_t ticks) {
  for (int position = 0, members = axes_ranks(group); position < members; position++)
    TRY(wait_for_peer(rank, axes_member(group, rank->index, position), ticks));
  return NULL;
}

// ---- Small all-reduces

static int64_t slot_room(const Transfer *transfer) {
  return round_up(transfer->source_elements * transfer->element_bytes, 8);
}

static bool fits_slot(const CollectiveStep *step) {
  const AxisList *group = &step->transfers[0].group;
  int64_t bytes = 0;
  for (const Transfer *transfer = step->transfers; transfer < step->transfers + step->count;
       transfer++) {
    bytes += slot_room(transfer);
    if (!axes_equal(&transfer->group, group))
      return false;
  }
  return step->kind == COLLECTIVE_ALL_REDUCE && bytes <= SLOT_BYTES &&
         bytes * axes_ranks(group) <= 4 * SLOT_BYTES;
}

// Cache lines pass between cores much faster when they are asked for all at once.
static inline void fetch_lines(const ReductionSlot *slot, int64_t bytes, bool to_write) {
  for (const char *line = slot->data; line < slot->data + bytes; line += 64)
    if (to_write)
      __builtin_prefetch(line, 1);
    else
      __builtin_prefetch(line, 0);
}

static ShardcStatus reduce_through_slots(ShardcRank *rank, const CollectiveStep *step) {
  Mailbox *own = own_mailbox(rank);
  int turn = (int)(own->ticks / 2 % 2);
  ReductionSlot *slot = &own->slots[turn];
  TRY(wait_for_group(rank, &slot->readers, slot->read_by));
  int64_t at = 0;
  for (int i = 0; i < step->count; at += slot_room(&step->transfers[i++])) {
    const Transfer *transfer = &step->transfers[i];
    DType type = transfer->type;
    elements_convert(slot->data + at, type, transfer->source, type, transfer->source_elements);
  }
  uint32_t posted = tick(rank);
  slot->readers = step->transfers[0].group;
  slot->read_by = posted + 1;
  TRY(wait_for_group(rank, &slot->readers, posted));
  int members = axes_ranks(&slot->readers);
  for (int position = 0; position < members; position++)
    fetch_lines(&mailbox_of(rank, axes_member(&slot->readers, rank->index, position))->slots[turn],
                at, false);
  fetch_lines(&own->slots[!turn], at, true);
  at = 0;
  for (int i = 0; i < step->count; at += slot_room(&step->transfers[i++])) {
    const Transfer *transfer = &step->transfers[i];
    for (int position = 0; position < members; position++) {
      int peer = axes_member(&slot->readers, rank->index, position);
      own->terms[position] = mailbox_of(rank, peer)->slots[turn].data + at;
    }
    combine(transfer->exchange.from, transfer->record, transfer->target, own->terms, members,
            transfer->source_elements);
  }
  own->ticks++;
  return NULL;
}

// ---- All other collectives. `index` numbers a transfer within its step.

static const Transfer *peer_transfer(const ShardcRank *rank, int index, int position) {
  const AxisList *group = &own_mailbox(rank)->posted[index].group;
  return &mailbox_of(rank, axes_member(group, rank->index, position))->posted[index];
}

// Combines what all members' sources have at `source`.
static void combine_sources(const ShardcRank *rank, int index, int64_t source, void *target,
                            int64_t count) {
  Mailbox *own = own_mailbox(rank);
  const Transfer *transfer = &own->posted[index];
  const Layout *layout = transfer->exchange.from;
  int members = axes_ranks(&transfer->group);
  for (int position = 0; position < members; position++)
    own->terms[position] =
        element_at(peer_transfer(rank, index, position)->source, layout->type, source);
  combine(layout, transfer->record, target, own->terms, members, count);
}

// Each member combines one piece, and hands it to the others while it is in cache.
static void all_reduce(const ShardcRank *rank, int index) {
  const Transfer *transfer = &own_mailbox(rank)->posted[index];
  DType type = transfer->type;
  int members = axes_ranks(&transfer->group), own = axes_position(&transfer->group, rank->index);
  Span piece = reduction_piece(transfer, own, members);
  int64_t stride = round_up(PIECE_ELEMENTS, transfer->record), end = piece.start + piece.count;
  for (int64_t at = piece.start; at < end; at += stride) {
    int64_t count = smaller(stride, end - at);
    void *total = element_at(transfer->target, type, at);
    combine_sources(rank, index, at, total, count);
    for (int position = 0; position < members; position++)
      if (position != own)
        elements_convert(element_at(peer_transfer(rank, index, position)->target, type, at), type,
                         total, type, count);
  }
}

static void reduce_scatter(const ShardcRank *rank, int index) {
  const Transfer *transfer = &own_mailbox(rank)->posted[index];
  DType type = transfer->type;
  for (int i = 0; transfer->receive_count && i < transfer->receives->box_count; i++)
    EACH_BOX_ROW (row, &transfer->receives->boxes[i])
      combine_sources(rank, index, row.source, element_at(transfer->target, type, row.target),
                      row.length);
}

static void fetch(const ShardcRank *rank, int index) {
  const Transfer *transfer = &own_mailbox(rank)->posted[index];
  DType type = transfer->type;
  for (int i = 0; i < transfer->receive_count; i++) {
    const Message *message = &transfer->receives[i];
    const void *source = mailbox_of(rank, message->peer)->posted[index].source;
    for (int box = 0; box < message->box_count; box++)
      box_copy(&message->boxes[box], (Buffer){transfer->target, type},
               (Buffer){(void *)source, type});
  }
}

static ShardcStatus collective(ShardcRank *rank, const CollectiveStep *step) {
  if (!step->count)
    return NULL;
  if (fits_slot(step))
    return reduce_through_slots(rank, step);
  own_mailbox(rank)->posted = step->transfers;
  uint32_t posted = tick(rank);
  for (int i = 0; i < step->count; i++) {
    TRY(wait_for_group(rank, &step->transfers[i].group, posted));
    if (step->kind == COLLECTIVE_ALL_REDUCE)
      all_reduce(rank, i);
    else if (step->kind == COLLECTIVE_REDUCE_SCATTER)
      reduce_scatter(rank, i);
    else
      fetch(rank, i);
  }
  uint32_t done = tick(rank);
  for (int i = 0; i < step->count; i++)
    TRY(wait_for_group(rank, &step->transfers[i].group, done));
  return NULL;
}

// ---- Life cycle

static ShardcStatus open_mailboxes(World *world) {
  Mailbox *mailboxes;
  ALLOCATE(world, mailboxes, world->rank_count);
  world->transport = mailboxes;
  // Eight spare pointers keep the ranks from writing to each other's cache lines.
  for (int i = 0; i < world->rank_count; i++)
    ALLOCATE(world, mailboxes[i].terms, world->rank_count + 8);
  return NULL;
}

static void reset_clocks(World *world) {
  Mailbox *mailboxes = world->transport;
  for (Mailbox *mailbox = mailboxes; mailbox < mailboxes + world->rank_count; mailbox++) {
    mailbox->clock.value = mailbox->ticks = mailbox->shown = 0;
    mailbox->slots[0].readers.count = mailbox->slots[1].readers.count = 0;
  }
}

const Transport thread_transport = {
    .open = open_mailboxes, .collective = collective, .recover = reset_clocks};
