// NCCL's collectives need equal counts, round 16-bit sums at every step, drop NaN in max and min,
// and know none of the other combiners. They are used where none of that matters. Everything else
// goes point to point, and is reduced by a kernel.
#include "runtime/cuda/algorithms.h"

#include "runtime/core/boxes.h"
#include "runtime/cuda/packing.h"

// Up to this size, one launch that gathers all terms is faster than two launches that send less.
enum { MOST_GATHERED_BYTES = 512 << 10 };

static ShardcStatus take_scratch(const ActiveTransfer *active, int64_t elements, char **memory) {
  if (!elements)
    return NULL;
  return queue_scratch(active->launch->rank, active->launch->queue,
                       elements * active->transfer->element_bytes, (void **)memory);
}

static ShardcStatus send_bytes(const GroupLaunch *launch, const char *data, int64_t bytes,
                               int position) {
  if (bytes && position != launch->position)
    NCCL_TRY(ncclSend(data, (size_t)bytes, ncclUint8, position, launch->communicator,
                      launch->queue->stream));
  return NULL;
}

static ShardcStatus receive_bytes(const GroupLaunch *launch, char *data, int64_t bytes,
                                  int position) {
  if (bytes && position != launch->position)
    NCCL_TRY(ncclRecv(data, (size_t)bytes, ncclUint8, position, launch->communicator,
                      launch->queue->stream));
  return NULL;
}

static ShardcStatus gather_bytes(const GroupLaunch *launch, const char *own, int64_t bytes,
                                 char *all) {
  NCCL_TRY(ncclAllGather(own, all, (size_t)bytes, ncclUint8, launch->communicator,
                         launch->queue->stream));
  return NULL;
}

// The inbox holds a term of `elements` from each member.
static ShardcStatus combine_inbox(const ActiveTransfer *active, int64_t elements, void *result) {
  const Layout *from = active->transfer->exchange.from;
  return combine_terms(active->launch->queue,
                       &(Combination){from->type, from->combiner, active->transfer->record,
                                      active->launch->members, elements, active->inbox, result});
}

// ---- Any exchange, as sends and receives. A reduce-scatter's terms are only delivered.

static bool is_own(const GroupLaunch *launch, const Message *message) {
  return message->peer == launch->rank->index;
}

static bool reduces(const ActiveTransfer *active) {
  return collective_reduces(active->transfer->exchange.kind);
}

// The elements that a message takes in the outbox, or for SIDE_TARGET in the inbox.
static int64_t staged(const ActiveTransfer *active, const Message *message, MessageSide side) {
  bool is_term = side == SIDE_TARGET && reduces(active);
  bool direct = !is_term && (is_own(active->launch, message) || dense_offset(message, side) >= 0);
  return direct ? 0 : message->elements;
}

static ShardcStatus prepare_messages(ActiveTransfer *active) {
  GroupLaunch *launch = active->launch;
  const Transfer *transfer = active->transfer;
  int64_t size = transfer->element_bytes, out = 0, in = 0;
  for (int i = 0; i < transfer->send_count; i++)
    out += staged(active, &transfer->sends[i], SIDE_SOURCE);
  for (int i = 0; i < transfer->receive_count; i++)
    in += staged(active, &transfer->receives[i], SIDE_TARGET);
  TRY(take_scratch(active, out, &active->outbox));
  TRY(take_scratch(active, in, &active->inbox));

  out = 0;
  for (int i = 0; i < transfer->send_count; i++) {
    const Message *message = &transfer->sends[i];
    int64_t elements = staged(active, message, SIDE_SOURCE);
    if (elements)
      TRY(pack(active, message, active->outbox + out * size));
    else if (is_own(launch, message) && reduces(active))
      TRY(pack(active, message, active->inbox + launch->position * message->elements * size));
    else if (is_own(launch, message))
      TRY(copy_from_shard(active, message, transfer->source));
    out += elements;
  }
  return NULL;
}

static ShardcStatus post_messages(ActiveTransfer *active) {
  GroupLaunch *launch = active->launch;
  const Transfer *transfer = active->transfer;
  int64_t size = transfer->element_bytes, out = 0, in = 0;
  for (int i = 0; i < transfer->send_count; i++) {
    const Message *message = &transfer->sends[i];
    int64_t elements = staged(active, message, SIDE_SOURCE);
    const char *data = elements ? active->outbox + out * size
                                : (const char *)transfer->source + message->boxes->source * size;
    TRY(send_bytes(launch, data, message->elements * size,
                   axes_position(launch->axes, message->peer)));
    out += elements;
  }
  for (int i = 0; i < transfer->receive_count; i++) {
    const Message *message = &transfer->receives[i];
    int64_t elements = staged(active, message, SIDE_TARGET);
    char *data = elements ? active->inbox + in * size
                          : (char *)transfer->target + message->boxes->target * size;
    TRY(receive_bytes(launch, data, message->elements * size,
                      axes_position(launch->axes, message->peer)));
    in += elements;
  }
  return NULL;
}

static ShardcStatus unpack_messages(ActiveTransfer *active) {
  int64_t in = 0;
  for (int i = 0; i < active->transfer->receive_count; i++) {
    const Message *message = &active->transfer->receives[i];
    int64_t elements = staged(active, message, SIDE_TARGET);
    if (elements)
      TRY(unpack(active, message, active->inbox + in * active->transfer->element_bytes));
    in += elements;
  }
  return NULL;
}

static const CollectiveAlgorithm MESSAGES = {{prepare_messages, post_messages, unpack_messages}};

// ---- An all-gather of equal shards, by NCCL

static ShardcStatus take_inbox_for_shards(ActiveTransfer *active) {
  return take_scratch(active, active->launch->members * active->transfer->source_elements,
                      &active->inbox);
}

static ShardcStatus prepare_gather(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  bool direct = lie_in_order(transfer->receives, transfer->receive_count, SIDE_TARGET) &&
                lie_in_order(transfer->receives, 1, SIDE_SOURCE);
  return direct ? NULL : take_inbox_for_shards(active);
}

static ShardcStatus post_gather(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  return gather_bytes(active->launch, transfer->source,
                      transfer->source_elements * transfer->element_bytes,
                      active->inbox ? active->inbox : transfer->target);
}

static ShardcStatus place_shards(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  int64_t shard_bytes = transfer->source_elements * transfer->element_bytes;
  for (int i = 0; active->inbox && i < transfer->receive_count; i++)
    TRY(copy_from_shard(active, &transfer->receives[i], active->inbox + i * shard_bytes));
  return NULL;
}

static const CollectiveAlgorithm NCCL_ALL_GATHER = {{prepare_gather, post_gather, place_shards}};

// ---- An all-reduce by NCCL

// The types that NCCL reduces. The others count as ncclNumTypes.
static ncclDataType_t nccl_type(DType type) {
  static const struct {
    DType own;
    ncclDataType_t nccl;
  } pairs[] = {{SHARDC_F32, ncclFloat32}, {SHARDC_BF16, ncclBfloat16}, {SHARDC_F16, ncclFloat16},
               {SHARDC_I8, ncclInt8},     {SHARDC_I32, ncclInt32},     {SHARDC_I64, ncclInt64},
               {SHARDC_U8, ncclUint8},    {SHARDC_U32, ncclUint32},    {SHARDC_U64, ncclUint64},
               {SHARDC_F64, ncclFloat64}};
  for (int i = 0; i < (int)COUNT_OF(pairs); i++)
    if (pairs[i].own == type)
      return pairs[i].nccl;
  return ncclNumTypes;
}

static const ncclRedOp_t NCCL_OPERATIONS[] = {[COMBINE_SUM] = ncclSum,
                                              [COMBINE_PRODUCT] = ncclProd,
                                              [COMBINE_MAX] = ncclMax,
                                              [COMBINE_MIN] = ncclMin};

static ShardcStatus post_all_reduce(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  const Layout *from = transfer->exchange.from;
  NCCL_TRY(ncclAllReduce(transfer->source, transfer->target, (size_t)transfer->source_elements,
                         nccl_type(from->type), NCCL_OPERATIONS[from->combiner],
                         active->launch->communicator, active->launch->queue->stream));
  return NULL;
}

static const CollectiveAlgorithm NCCL_ALL_REDUCE = {{[STAGE_POST] = post_all_reduce}};

// ---- A small all-reduce, in which each member gathers and combines all terms

static ShardcStatus combine_gathered(ActiveTransfer *active) {
  return combine_inbox(active, active->transfer->target_elements, active->transfer->target);
}

static const CollectiveAlgorithm GATHERED_TERMS = {
    {take_inbox_for_shards, post_gather, combine_gathered}};

// ---- A large one, in which each member combines a piece and then shares it

static Span piece_of(const ActiveTransfer *active, int position) {
  return reduction_piece(active->transfer, position, active->launch->members);
}

static ShardcStatus prepare_piece(ActiveTransfer *active) {
  GroupLaunch *launch = active->launch;
  Span own = piece_of(active, launch->position);
  if (!own.count)
    return NULL;
  TRY(take_scratch(active, launch->members * own.count, &active->inbox));
  Box box = {1, own.start, launch->position * own.count, {own.count}, {1}, {1}};
  return copies_add(launch->queue, &launch->copies, active->inbox, active->transfer->source, &box,
                    active->transfer->element_bytes);
}

static ShardcStatus post_terms_of_pieces(ActiveTransfer *active) {
  GroupLaunch *launch = active->launch;
  int64_t size = active->transfer->element_bytes;
  int64_t own_bytes = piece_of(active, launch->position).count * size;
  for (int position = 0; position < launch->members; position++) {
    Span piece = piece_of(active, position);
    TRY(send_bytes(launch, (const char *)active->transfer->source + piece.start * size,
                   piece.count * size, position));
    if (own_bytes)
      TRY(receive_bytes(launch, active->inbox + position * own_bytes, own_bytes, position));
  }
  return NULL;
}

static ShardcStatus combine_piece(ActiveTransfer *active) {
  Span own = piece_of(active, active->launch->position);
  return combine_inbox(active, own.count,
                       (char *)active->transfer->target +
                           own.start * active->transfer->element_bytes);
}

static ShardcStatus post_combined_pieces(ActiveTransfer *active) {
  GroupLaunch *launch = active->launch;
  char *target = active->transfer->target;
  int64_t size = active->transfer->element_bytes;
  Span own = piece_of(active, launch->position);
  if (piece_of(active, 0).count * launch->members == active->transfer->source_elements)
    return gather_bytes(launch, target + own.start * size, own.count * size, target);
  for (int position = 0; position < launch->members; position++) {
    Span piece = piece_of(active, position);
    TRY(send_bytes(launch, target + own.start * size, own.count * size, position));
    TRY(receive_bytes(launch, target + piece.start * size, piece.count * size, position));
  }
  return NULL;
}

static const CollectiveAlgorithm COMBINED_PIECES = {
    {prepare_piece, post_terms_of_pieces, combine_piece, post_combined_pieces}};

// ---- A reduce-scatter, by NCCL or from messages. All terms have the boxes of the first.

static ShardcStatus take_room_for_result(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  if (!transfer->receive_count || lie_in_order(transfer->receives, 1, SIDE_TARGET))
    return NULL;
  return take_scratch(active, transfer->target_elements, &active->reduced);
}

static void *room_for_result(const ActiveTransfer *active) {
  return active->reduced ? active->reduced : active->transfer->target;
}

static ShardcStatus unpack_result(ActiveTransfer *active) {
  return active->reduced ? unpack(active, active->transfer->receives, active->reduced) : NULL;
}

static ShardcStatus prepare_reduce_scatter(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  TRY(take_room_for_result(active));
  if (lie_in_order(transfer->sends, transfer->send_count, SIDE_SOURCE))
    return NULL;
  int64_t each = transfer->sends->elements;
  TRY(take_scratch(active, active->launch->members * each, &active->outbox));
  for (int i = 0; i < active->launch->members; i++)
    TRY(pack(active, &transfer->sends[i], active->outbox + i * each * transfer->element_bytes));
  return NULL;
}

static ShardcStatus post_reduce_scatter(ActiveTransfer *active) {
  const Transfer *transfer = active->transfer;
  const Layout *from = transfer->exchange.from;
  NCCL_TRY(ncclReduceScatter(active->outbox ? active->outbox : transfer->source,
                             room_for_result(active), (size_t)transfer->target_elements,
                             nccl_type(from->type), NCCL_OPERATIONS[from->combiner],
                             active->launch->communicator, active->launch->queue->stream));
  return NULL;
}

static const CollectiveAlgorithm NCCL_REDUCE_SCATTER = {
    {prepare_reduce_scatter, post_reduce_scatter, unpack_result}};

static ShardcStatus prepare_terms(ActiveTransfer *active) {
  TRY(take_room_for_result(active));
  return prepare_messages(active);
}

static ShardcStatus combine_scattered(ActiveTransfer *active) {
  TRY(combine_inbox(active, active->transfer->target_elements, room_for_result(active)));
  return unpack_result(active);
}

static const CollectiveAlgorithm SCATTERED_TERMS = {
    {prepare_terms, post_messages, combine_scattered}};

// ---- Choosing

// Whether NCCL would reduce the elements as the combiner says.
static bool nccl_can_reduce(const GroupLaunch *launch, const Layout *layout) {
  if (combiner_takes_records(layout->combiner) || nccl_type(layout->type) == ncclNumTypes)
    return false;
  // A sum of two 16-bit terms is rounded only once.
  return !dtype_is_float(layout->type) ||
         (!combiners[layout->combiner].selects &&
          (layout->type == dtype_computed(layout->type) || launch->members == 2));
}

// The members of a reduce-scatter hold the same shard, so they have the same sends.
static bool is_even_scatter(const GroupLaunch *launch, const Transfer *transfer) {
  for (int i = 1; i < transfer->send_count; i++)
    if (transfer->sends[i].elements != transfer->sends[0].elements)
      return false;
  return transfer->send_count == launch->members;
}

// Whether each member's result is made of all members' shards, and those are equally large.
static bool is_even_gather(const GroupLaunch *launch, const Transfer *transfer) {
  const Exchange *exchange = &transfer->exchange;
  for (int position = 0; position < launch->members; position++) {
    Place place = {axes_member(launch->axes, launch->rank->index, position), exchange->symbols};
    if (layout_local_elements(exchange->from, place) != transfer->source_elements ||
        layout_local_elements(exchange->to, place) != transfer->source_elements * launch->members)
      return false;
  }
  return transfer->source_elements > 0;
}

const CollectiveAlgorithm *choose_algorithm(const GroupLaunch *launch, const Transfer *transfer) {
  const Layout *from = transfer->exchange.from;
  int64_t all_terms_bytes = transfer->source_elements * dtype_bytes(from->type) * launch->members;
  bool has_others = launch->members > 1;
  switch (transfer->exchange.kind) {
  case COLLECTIVE_ALL_REDUCE:
    if (nccl_can_reduce(launch, from))
      return &NCCL_ALL_REDUCE;
    return all_terms_bytes <= MOST_GATHERED_BYTES ? &GATHERED_TERMS : &COMBINED_PIECES;
  case COLLECTIVE_REDUCE_SCATTER:
    return has_others && nccl_can_reduce(launch, from) && is_even_scatter(launch, transfer)
               ? &NCCL_REDUCE_SCATTER
               : &SCATTERED_TERMS;
  case COLLECTIVE_HALO:
    return &MESSAGES;
  default:
    return has_others && !transfer->is_ragged && is_even_gather(launch, transfer) ? &NCCL_ALL_GATHER
                                                                                  : &MESSAGES;
  }
}
