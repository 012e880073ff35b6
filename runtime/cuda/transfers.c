// NCCL's collectives need equal counts, round 16-bit sums at every hop, drop NaN in max and min,
// and know none of the other combiners. They are used where none of that matters. Everything else
// goes point to point, and is reduced by a kernel. All members of a group choose the same route.
#include "runtime/cuda/transfers.h"

#include "runtime/cuda/communicators.h"
#include "runtime/cuda/kernels/kernels.h"

#include <string.h>

enum {
  MOST_ROUTES = 128, // in one NCCL group
  // Up to this size, fetching all terms in one launch beats the two launches that send less.
  MOST_GATHERED_BYTES = 512 << 10,
  CHUNK_RECORDS = 16, // keeps chunks aligned for 16-byte accesses
};

typedef enum {
  ROUTE_ALL_REDUCE,
  ROUTE_REDUCE_SCATTER,
  ROUTE_ALL_GATHER,
  ROUTE_GATHERED_TERMS, // an all-reduce: gather all terms, then combine them
  ROUTE_CHUNKED_TERMS,  // an all-reduce: each member combines a chunk, then shares it
  ROUTE_MESSAGES,       // sends and receives; those of a reduce-scatter are then combined
} RouteKind;

typedef struct {
  const Transfer *transfer;
  RouteKind kind;
  int element_bytes;
  // Scratch memory, or NULL where the tensors themselves serve.
  char *outbox;
  char *inbox;
  char *reduced; // a reduce-scatter's result before it is unpacked
} Route;

// The transfers of one NCCL group.
typedef struct {
  ShardcRank *rank;
  Queue *queue;
  const AxisList *axes;
  int members, position;
  ncclComm_t communicator;
  BoxCopies copies;
  int count;
  Route routes[MOST_ROUTES];
} Launch;

// ---- Messages

typedef enum { SIDE_SOURCE, SIDE_TARGET } Side;

// The box with one side replaced by dense memory from `offset` on.
static Box dense_on(Box box, Side side, int64_t offset) {
  *(side == SIDE_SOURCE ? &box.source : &box.target) = offset;
  int64_t *strides = side == SIDE_SOURCE ? box.source_stride : box.target_stride, stride = 1;
  for (int dim = box.rank - 1; dim >= 0; stride *= box.size[dim--])
    strides[dim] = stride;
  return box;
}

// Where the message lies in its tensor on that side, or -1 if it needs packing there.
static int64_t dense_offset(const Message *message, Side side) {
  int64_t start = side == SIDE_SOURCE ? message->boxes->source : message->boxes->target;
  int64_t end = start;
  for (const Box *box = message->boxes; box < message->boxes + message->box_count; box++) {
    const int64_t *strides = side == SIDE_SOURCE ? box->source_stride : box->target_stride;
    int64_t stride = 1;
    for (int dim = box->rank - 1; dim >= 0; stride *= box->size[dim--])
      if (box->size[dim] > 1 && strides[dim] != stride)
        return -1;
    if ((side == SIDE_SOURCE ? box->source : box->target) != end)
      return -1;
    end += stride;
  }
  return start;
}

// Whether the messages follow each other from the start of their tensor.
static bool lie_in_order(const Message *messages, int count, Side side) {
  int64_t end = 0;
  for (int i = 0; i < count; end += messages[i++].elements)
    if (dense_offset(&messages[i], side) != end)
      return false;
  return true;
}

// Copies the message's boxes. If `packed` names a side, that buffer holds them densely.
static ShardcStatus copy_boxes(Launch *launch, const Route *route, const Message *message,
                               void *target, const void *source, const Side *packed) {
  int64_t offset = 0;
  for (int i = 0; i < message->box_count; offset += box_elements(&message->boxes[i++])) {
    Box box = packed ? dense_on(message->boxes[i], *packed, offset) : message->boxes[i];
    TRY(copies_add(launch->queue, &launch->copies, target, source, &box, route->element_bytes));
  }
  return NULL;
}

static ShardcStatus pack(Launch *launch, const Route *route, const Message *message, char *packed) {
  return copy_boxes(launch, route, message, packed, route->transfer->source, &(Side){SIDE_TARGET});
}

static ShardcStatus unpack(Launch *launch, const Route *route, const Message *message,
                           const char *packed) {
  return copy_boxes(launch, route, message, route->transfer->target, packed, &(Side){SIDE_SOURCE});
}

static bool reduces(const Route *route) {
  return collective_reduces(route->transfer->exchange.kind);
}

static bool is_own(const Launch *launch, const Message *message) {
  return message->peer == launch->rank->index;
}

// The bytes that a message takes in the outbox, or for SIDE_TARGET in the inbox.
static int64_t staged_bytes(const Launch *launch, const Route *route, const Message *message,
                            Side side) {
  bool is_term = side == SIDE_TARGET && reduces(route);
  bool direct = !is_term && (is_own(launch, message) || dense_offset(message, side) >= 0);
  return direct ? 0 : message->elements * route->element_bytes;
}

// ---- Choosing a route

// False if NCCL would not reduce the elements as the combiner says.
static bool nccl_reduction(const Launch *launch, const Layout *layout, ncclDataType_t *type,
                           ncclRedOp_t *operation) {
  static const ncclDataType_t types[SHARDC_DTYPE_COUNT] = {
      [SHARDC_F32] = ncclFloat32,  [SHARDC_BF16] = ncclBfloat16, [SHARDC_F16] = ncclFloat16,
      [SHARDC_I1] = ncclNumTypes,  [SHARDC_I8] = ncclInt8,       [SHARDC_I16] = ncclNumTypes,
      [SHARDC_I32] = ncclInt32,    [SHARDC_I64] = ncclInt64,     [SHARDC_U8] = ncclUint8,
      [SHARDC_U16] = ncclNumTypes, [SHARDC_U32] = ncclUint32,    [SHARDC_U64] = ncclUint64};
  static const ncclRedOp_t operations[COMBINER_COUNT] = {[COMBINE_SUM] = ncclSum,
                                                         [COMBINE_PRODUCT] = ncclProd,
                                                         [COMBINE_MAX] = ncclMax,
                                                         [COMBINE_MIN] = ncclMin};
  *type = types[layout->type];
  *operation = operations[layout->combiner];
  if (!dtype_is_float(layout->type))
    return *type != ncclNumTypes && layout->combiner <= COMBINE_MIN;
  // Two terms are rounded only once.
  return layout->combiner <= COMBINE_PRODUCT &&
         (layout->type == SHARDC_F32 || launch->members == 2);
}

static bool all_equal(const Message *messages, int count) {
  for (int i = 1; i < count; i++)
    if (messages[i].elements != messages[0].elements)
      return false;
  return true;
}

// Whether each member's result is made of all members' shares, and those are equally large.
static bool is_even_gather(const Launch *launch, const Transfer *transfer) {
  const Exchange *exchange = &transfer->exchange;
  for (int position = 0; position < launch->members; position++) {
    Place place = {axes_member(launch->axes, launch->rank->index, position), exchange->symbols};
    if (layout_local_elements(exchange->from, place) != transfer->source_elements ||
        layout_local_elements(exchange->to, place) != transfer->source_elements * launch->members)
      return false;
  }
  return transfer->source_elements > 0;
}

static RouteKind choose_route(const Launch *launch, const Transfer *transfer) {
  const Layout *from = transfer->exchange.from;
  bool exact = nccl_reduction(launch, from, &(ncclDataType_t){0}, &(ncclRedOp_t){0});
  int64_t all_terms_bytes = transfer->source_elements * dtype_bytes(from->type) * launch->members;
  bool has_others = launch->members > 1;
  switch (transfer->exchange.kind) {
  case COLLECTIVE_ALL_REDUCE:
    if (exact)
      return ROUTE_ALL_REDUCE;
    return all_terms_bytes <= MOST_GATHERED_BYTES ? ROUTE_GATHERED_TERMS : ROUTE_CHUNKED_TERMS;
  case COLLECTIVE_REDUCE_SCATTER: // the members hold the same share, so they have the same sends
    return has_others && exact && transfer->send_count == launch->members &&
                   all_equal(transfer->sends, transfer->send_count)
               ? ROUTE_REDUCE_SCATTER
               : ROUTE_MESSAGES;
  default:
    return has_others && is_even_gather(launch, transfer) ? ROUTE_ALL_GATHER : ROUTE_MESSAGES;
  }
}

// The elements of an all-reduce that the member at `position` combines.
static Span chunk_of(const Launch *launch, const Transfer *transfer, int position) {
  int64_t unit = (int64_t)CHUNK_RECORDS * transfer->record;
  int64_t size = divide_up(transfer->source_elements, unit * launch->members) * unit;
  int64_t start = smaller(position * size, transfer->source_elements);
  return (Span){start, smaller(size, transfer->source_elements - start)};
}

// ---- Before the group: scratch memory and packing

static ShardcStatus take_scratch(const Launch *launch, int64_t bytes, char **memory) {
  return bytes ? queue_scratch(launch->rank, launch->queue, bytes, (void **)memory) : NULL;
}

static ShardcStatus prepare_messages(Launch *launch, Route *route) {
  const Transfer *transfer = route->transfer;
  int64_t out = 0, in = 0;
  for (int i = 0; i < transfer->send_count; i++)
    out += staged_bytes(launch, route, &transfer->sends[i], SIDE_SOURCE);
  for (int i = 0; i < transfer->receive_count; i++)
    in += staged_bytes(launch, route, &transfer->receives[i], SIDE_TARGET);
  TRY(take_scratch(launch, out, &route->outbox));
  TRY(take_scratch(launch, in, &route->inbox));

  out = 0;
  for (int i = 0; i < transfer->send_count; i++) {
    const Message *message = &transfer->sends[i];
    int64_t bytes = staged_bytes(launch, route, message, SIDE_SOURCE);
    if (bytes)
      TRY(pack(launch, route, message, route->outbox + out));
    else if (is_own(launch, message) && reduces(route))
      TRY(pack(launch, route, message,
               route->inbox + launch->position * message->elements * route->element_bytes));
    else if (is_own(launch, message))
      TRY(copy_boxes(launch, route, message, transfer->target, transfer->source, NULL));
    out += bytes;
  }
  return NULL;
}

static ShardcStatus prepare_reduce_scatter(Launch *launch, Route *route) {
  const Transfer *transfer = route->transfer;
  if (lie_in_order(transfer->sends, transfer->send_count, SIDE_SOURCE))
    return NULL;
  int64_t bytes = transfer->sends->elements * route->element_bytes;
  TRY(take_scratch(launch, launch->members * bytes, &route->outbox));
  for (int i = 0; i < launch->members; i++)
    TRY(pack(launch, route, &transfer->sends[i], route->outbox + i * bytes));
  return NULL;
}

static ShardcStatus prepare_chunks(Launch *launch, Route *route) {
  Span own = chunk_of(launch, route->transfer, launch->position);
  TRY(take_scratch(launch, launch->members * own.count * route->element_bytes, &route->inbox));
  if (!own.count)
    return NULL;
  Box box = {1, own.start, launch->position * own.count, {own.count}, {1}, {1}};
  return copies_add(launch->queue, &launch->copies, route->inbox, route->transfer->source, &box,
                    route->element_bytes);
}

static ShardcStatus prepare(Launch *launch, Route *route) {
  const Transfer *transfer = route->transfer;
  int64_t all_shares_bytes = launch->members * transfer->source_elements * route->element_bytes;
  if (reduces(route) && !lie_in_order(transfer->receives, transfer->receive_count > 0, SIDE_TARGET))
    TRY(take_scratch(launch, transfer->target_elements * route->element_bytes, &route->reduced));
  switch (route->kind) {
  case ROUTE_ALL_REDUCE:
    return NULL;
  case ROUTE_REDUCE_SCATTER:
    return prepare_reduce_scatter(launch, route);
  case ROUTE_ALL_GATHER:
    if (lie_in_order(transfer->receives, transfer->receive_count, SIDE_TARGET) &&
        lie_in_order(transfer->receives, 1, SIDE_SOURCE))
      return NULL;
    return take_scratch(launch, all_shares_bytes, &route->inbox);
  case ROUTE_GATHERED_TERMS:
    return take_scratch(launch, all_shares_bytes, &route->inbox);
  case ROUTE_CHUNKED_TERMS:
    return prepare_chunks(launch, route);
  default:
    return prepare_messages(launch, route);
  }
}

// ---- The group

static ShardcStatus send_bytes(const Launch *launch, const char *data, int64_t bytes,
                               int position) {
  if (bytes && position != launch->position)
    NCCL_TRY(ncclSend(data, (size_t)bytes, ncclUint8, position, launch->communicator,
                      launch->queue->stream));
  return NULL;
}

static ShardcStatus receive_bytes(const Launch *launch, char *data, int64_t bytes, int position) {
  if (bytes && position != launch->position)
    NCCL_TRY(ncclRecv(data, (size_t)bytes, ncclUint8, position, launch->communicator,
                      launch->queue->stream));
  return NULL;
}

static ShardcStatus post_messages(const Launch *launch, const Route *route) {
  const Transfer *transfer = route->transfer;
  int64_t size = route->element_bytes, out = 0, in = 0;
  for (int i = 0; i < transfer->send_count; i++) {
    const Message *message = &transfer->sends[i];
    int64_t staged = staged_bytes(launch, route, message, SIDE_SOURCE);
    const char *data = staged ? route->outbox + out
                              : (const char *)transfer->source + message->boxes->source * size;
    TRY(send_bytes(launch, data, message->elements * size,
                   axes_position(launch->axes, message->peer)));
    out += staged;
  }
  for (int i = 0; i < transfer->receive_count; i++) {
    const Message *message = &transfer->receives[i];
    int64_t staged = staged_bytes(launch, route, message, SIDE_TARGET);
    char *data =
        staged ? route->inbox + in : (char *)transfer->target + message->boxes->target * size;
    TRY(receive_bytes(launch, data, message->elements * size,
                      axes_position(launch->axes, message->peer)));
    in += staged;
  }
  return NULL;
}

static ShardcStatus post_terms_of_chunks(const Launch *launch, const Route *route) {
  int64_t size = route->element_bytes;
  int64_t own_bytes = chunk_of(launch, route->transfer, launch->position).count * size;
  for (int position = 0; position < launch->members; position++) {
    Span chunk = chunk_of(launch, route->transfer, position);
    TRY(send_bytes(launch, (const char *)route->transfer->source + chunk.start * size,
                   chunk.count * size, position));
    if (own_bytes)
      TRY(receive_bytes(launch, route->inbox + position * own_bytes, own_bytes, position));
  }
  return NULL;
}

static ShardcStatus post_combined_chunks(const Launch *launch, const Route *route) {
  if (route->kind != ROUTE_CHUNKED_TERMS)
    return NULL;
  char *target = route->transfer->target;
  int64_t size = route->element_bytes;
  Span own = chunk_of(launch, route->transfer, launch->position);
  if (chunk_of(launch, route->transfer, 0).count * launch->members ==
      route->transfer->source_elements) {
    NCCL_TRY(ncclAllGather(target + own.start * size, target, (size_t)(own.count * size), ncclUint8,
                           launch->communicator, launch->queue->stream));
    return NULL;
  }
  for (int position = 0; position < launch->members; position++) {
    Span chunk = chunk_of(launch, route->transfer, position);
    TRY(send_bytes(launch, target + own.start * size, own.count * size, position));
    TRY(receive_bytes(launch, target + chunk.start * size, chunk.count * size, position));
  }
  return NULL;
}

static ShardcStatus post(const Launch *launch, const Route *route) {
  const Transfer *transfer = route->transfer;
  cudaStream_t stream = launch->queue->stream;
  ncclDataType_t type;
  ncclRedOp_t operation;
  nccl_reduction(launch, transfer->exchange.from, &type, &operation);
  switch (route->kind) {
  case ROUTE_ALL_REDUCE:
    NCCL_TRY(ncclAllReduce(transfer->source, transfer->target, (size_t)transfer->source_elements,
                           type, operation, launch->communicator, stream));
    return NULL;
  case ROUTE_REDUCE_SCATTER:
    NCCL_TRY(ncclReduceScatter(route->outbox ? route->outbox : transfer->source,
                               route->reduced ? route->reduced : transfer->target,
                               (size_t)transfer->target_elements, type, operation,
                               launch->communicator, stream));
    return NULL;
  case ROUTE_ALL_GATHER:
  case ROUTE_GATHERED_TERMS:
    NCCL_TRY(ncclAllGather(transfer->source, route->inbox ? route->inbox : transfer->target,
                           (size_t)(transfer->source_elements * route->element_bytes), ncclUint8,
                           launch->communicator, stream));
    return NULL;
  case ROUTE_CHUNKED_TERMS:
    return post_terms_of_chunks(launch, route);
  default:
    return post_messages(launch, route);
  }
}

typedef ShardcStatus Poster(const Launch *launch, const Route *route);

static ShardcStatus post_group(const Launch *launch, Poster *poster) {
  if (launch->members == 1)
    return NULL;
  TRY(peers_begin_group(launch->rank));
  ShardcStatus status = NULL;
  for (int i = 0; !status && i < launch->count; i++)
    status = poster(launch, &launch->routes[i]);
  return peers_end_group(launch->rank, launch->queue->stream, status);
}

// ---- After the group: combining and unpacking

static ShardcStatus combine_inbox(const Launch *launch, const Route *route) {
  const Transfer *transfer = route->transfer;
  Span span = route->kind == ROUTE_CHUNKED_TERMS ? chunk_of(launch, transfer, launch->position)
                                                 : (Span){0, transfer->target_elements};
  char *result = route->reduced ? route->reduced : transfer->target;
  const Layout *from = transfer->exchange.from;
  return combine_terms(launch->queue, &(Combination){from->type, from->combiner, transfer->record,
                                                     launch->members, span.count, route->inbox,
                                                     result + span.start * route->element_bytes});
}

static ShardcStatus finish(Launch *launch, const Route *route) {
  const Transfer *transfer = route->transfer;
  if (reduces(route)) {
    if (route->inbox)
      TRY(combine_inbox(launch, route));
    return route->reduced ? unpack(launch, route, transfer->receives, route->reduced) : NULL;
  }
  const char *staged = route->inbox;
  for (int i = 0; staged && i < transfer->receive_count; i++) {
    const Message *message = &transfer->receives[i];
    if (route->kind == ROUTE_ALL_GATHER) { // the inbox holds each member's share as it lies there
      TRY(copy_boxes(launch, route, message, transfer->target, staged, NULL));
      staged += message->elements * route->element_bytes;
    } else if (staged_bytes(launch, route, message, SIDE_TARGET)) {
      TRY(unpack(launch, route, message, staged));
      staged += message->elements * route->element_bytes;
    }
  }
  return NULL;
}

static ShardcStatus add_route(Launch *launch, const Transfer *transfer) {
  int element_bytes = dtype_bytes(transfer->exchange.from->type);
  if (transfer->exchange.kind == COLLECTIVE_ALL_REDUCE &&
      (launch->members == 1 || transfer->source_elements == 0))
    return queue_copy(launch->queue, transfer->target, transfer->source,
                      transfer->source_elements * element_bytes);
  Route *route = &launch->routes[launch->count++];
  *route = (Route){transfer, choose_route(launch, transfer), element_bytes};
  return prepare(launch, route);
}

static ShardcStatus queue_group(ShardcRank *rank, Queue *queue, const Transfer *transfers,
                                int count) {
  const AxisList *axes = &transfers->group;
  Launch launch = {rank, queue, axes, axes_ranks(axes), axes_position(axes, rank->index)};
  if (launch.members > 1)
    TRY(communicator_of(rank, axes, &launch.communicator));
  for (int i = 0; i < count; i++)
    TRY(add_route(&launch, &transfers[i]));
  TRY(copies_flush(queue, &launch.copies));
  TRY(post_group(&launch, post));
  for (int i = 0; i < launch.count; i++)
    TRY(finish(&launch, &launch.routes[i]));
  TRY(copies_flush(queue, &launch.copies));
  return post_group(&launch, post_combined_chunks);
}

ShardcStatus queue_transfers(ShardcRank *rank, Queue *queue, const CollectiveStep *step) {
  for (int first = 0, count; first < step->count; first += count) {
    const Transfer *transfers = step->transfers + first;
    for (count = 1; first + count < step->count && count < MOST_ROUTES; count++)
      if (!same_axes(&transfers[count].group, &transfers->group))
        break;
    TRY(queue_group(rank, queue, transfers, count));
    queue_reset_scratch(queue);
  }
  return NULL;
}
