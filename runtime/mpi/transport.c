// Collectives as point-to-point messages. Terms are combined in the same order as between threads,
// so both transports give the same bits. Messages pass through buffers of the session's own, which
// stay valid for MPI whatever happens to a call.
#include "runtime/core/boxes.h"
#include "runtime/core/combine.h"
#include "runtime/core/elements.h"
#include "runtime/files/trace.h"
#include "runtime/mpi/peers.h"

#include <string.h>

enum { SMALL_REDUCTION_BYTES = 16 << 10 }; // each member reduces all of it, which saves a round

// One exchange of messages. Its code runs three times: to count the bytes, to start the messages,
// and to use what has arrived.
typedef struct {
  ShardcRank *rank;
  Peers *peers;
  enum { COUNT, START, FINISH } pass;
  int64_t sent, received; // bytes so far
} Round;

typedef ShardcStatus RoundPart(Round *round, const Transfer *transfer);

static char *next_room(const Round *round, const Scratch *buffer, int64_t *used, int64_t bytes) {
  char *room = round->pass == COUNT ? NULL : (char *)buffer->data + *used;
  *used += round_up(bytes, 8);
  return room;
}

static char *outbox(Round *round, int64_t bytes) {
  return next_room(round, &round->peers->sent, &round->sent, bytes);
}

// Where the message from `peer` is when the round finishes.
static ShardcStatus expect(Round *round, int peer, int64_t bytes, const void **message) {
  char *room = next_room(round, &round->peers->received, &round->received, bytes);
  *message = room;
  return round->pass == START ? peers_receive(round->peers, peer, room, bytes) : NULL;
}

static ShardcStatus send_copy(Round *round, int peer, const void *data, int64_t bytes) {
  char *room = outbox(round, bytes);
  return round->pass == START ? peers_send(round->peers, peer, memcpy(room, data, bytes), bytes)
                              : NULL;
}

static ShardcStatus run_pass(Round *round, const CollectiveStep *step, RoundPart *part) {
  round->sent = round->received = 0;
  for (int i = 0; i < step->count; i++)
    TRY(part(round, &step->transfers[i]));
  round->pass++;
  return NULL;
}

static ShardcStatus run_round(ShardcRank *rank, const CollectiveStep *step, RoundPart *part) {
  Peers *peers = rank->world->launcher;
  Round round = {rank, peers};
  TRY(run_pass(&round, step, part));
  TRY(peers_usable(peers));
  TRY(scratch_reserve(&peers->sent, round.sent));
  TRY(scratch_reserve(&peers->received, round.received));
  TRY(scratch_reserve(&peers->terms, 2 * peers->size * (int64_t)sizeof(void *)));
  TRY(run_pass(&round, step, part));
  double begin = trace_begin(rank);
  TRY(peers_wait(peers, true));
  trace_end(rank, begin, "waiting", "wait");
  return run_pass(&round, step, part);
}

// ---- All-reduce

static bool is_small(const Transfer *transfer) {
  return transfer->source_elements * transfer->element_bytes * (axes_ranks(&transfer->group) - 1) <=
         SMALL_REDUCTION_BYTES;
}

static Span piece_for(const Transfer *transfer, int position) {
  return is_small(transfer) ? (Span){0, transfer->source_elements}
                            : reduction_piece(transfer, position, axes_ranks(&transfer->group));
}

static ShardcStatus reduce_pieces(Round *round, const Transfer *transfer) {
  const Layout *layout = transfer->exchange.from;
  int rank = round->rank->index, members = axes_ranks(&transfer->group);
  int size = dtype_bytes(layout->type);
  Span own = piece_for(transfer, axes_position(&transfer->group, rank));
  const void **terms = round->peers->terms.data;
  for (int position = 0; position < members; position++) {
    int peer = axes_member(&transfer->group, rank, position);
    Span piece = piece_for(transfer, position);
    const void *term = element_at(transfer->source, layout->type, piece.start);
    if (peer != rank) {
      TRY(send_copy(round, peer, term, piece.count * size));
      TRY(expect(round, peer, own.count * size, &term));
    }
    if (round->pass == FINISH)
      terms[position] = term;
  }
  if (round->pass == FINISH)
    combine(layout, transfer->record, element_at(transfer->target, layout->type, own.start), terms,
            members, own.count);
  return NULL;
}

static ShardcStatus share_pieces(Round *round, const Transfer *transfer) {
  if (is_small(transfer))
    return NULL;
  DType type = transfer->type;
  int rank = round->rank->index, size = dtype_bytes(type);
  Span own = piece_for(transfer, axes_position(&transfer->group, rank));
  for (int position = 0, members = axes_ranks(&transfer->group); position < members; position++) {
    int peer = axes_member(&transfer->group, rank, position);
    if (peer == rank)
      continue;
    Span piece = piece_for(transfer, position);
    const void *message;
    TRY(send_copy(round, peer, element_at(transfer->target, type, own.start), own.count * size));
    TRY(expect(round, peer, piece.count * size, &message));
    if (round->pass == FINISH)
      memcpy(element_at(transfer->target, type, piece.start), message, piece.count * size);
  }
  return NULL;
}

// ---- Collectives of boxes

static ShardcStatus send_boxes(Round *round, const Transfer *transfer) {
  DType type = transfer->type;
  for (int i = 0; i < transfer->send_count; i++) {
    const Message *message = &transfer->sends[i];
    if (message->peer == round->rank->index)
      continue;
    int64_t bytes = message->elements * dtype_bytes(type);
    char *packed = outbox(round, bytes), *end = packed;
    if (round->pass != START)
      continue;
    for (int box = 0; box < message->box_count; box++)
      EACH_BOX_ROW (row, &message->boxes[box])
        end = mempcpy(end, element_at(transfer->source, type, row.source),
                      row.length * dtype_bytes(type));
    TRY(peers_send(round->peers, message->peer, packed, bytes));
  }
  return NULL;
}

// Fills a message's boxes from one term, or from the combination of several. Each is packed, or
// NULL for the rank's own source.
static void unpack(const Transfer *transfer, const Message *message, const void **packed,
                   const void **terms, int count) {
  const Layout *layout = transfer->exchange.from;
  int64_t at = 0;
  for (int box = 0; box < message->box_count; box++)
    EACH_BOX_ROW (row, &message->boxes[box]) {
      for (int i = 0; i < count; i++)
        terms[i] = packed[i] ? element_at(packed[i], layout->type, at)
                             : element_at(transfer->source, layout->type, row.source);
      void *target = element_at(transfer->target, layout->type, row.target);
      if (count == 1)
        memcpy(target, terms[0], row.length * dtype_bytes(layout->type));
      else
        combine(layout, transfer->record, target, terms, count, row.length);
      at += row.length;
    }
}

static ShardcStatus exchange_messages(Round *round, const Transfer *transfer) {
  bool reduces = collective_reduces(transfer->exchange.kind);
  const void **packed = round->peers->terms.data;
  for (int i = 0; i < transfer->receive_count; i++) {
    const Message *message = &transfer->receives[i];
    const void *data = NULL;
    if (message->peer != round->rank->index)
      TRY(expect(round, message->peer, message->elements * transfer->element_bytes, &data));
    if (round->pass != FINISH)
      continue;
    int count = reduces ? i + 1 : 1;
    packed[count - 1] = data;
    if (!reduces || count == transfer->receive_count)
      unpack(transfer, message, packed, packed + count, count);
  }
  return send_boxes(round, transfer);
}

static ShardcStatus collective(ShardcRank *rank, const CollectiveStep *step) {
  if (step->kind != COLLECTIVE_ALL_REDUCE)
    return run_round(rank, step, exchange_messages);
  TRY(run_round(rank, step, reduce_pieces));
  return run_round(rank, step, share_pieces);
}

static ShardcStatus finish(ShardcRank *rank) {
  return peers_finish(rank->world->launcher,
                      __atomic_load_n(&rank->world->failure, __ATOMIC_ACQUIRE),
                      rank->has_called ? call_signature(rank) : 0);
}

const Transport mpi_transport = {.collective = collective, .finish = finish};
