// An all-to-all whose counts are data. The host reads the counts and turns them into messages,
// which any transport then carries as it does those of a permute.
#include "runtime/ops/binder.h"

static ShardcStatus decode_ragged(ShardcLibrary *library, Step *step) {
  AxisList *group = step->decoded;
  json_t *axes = attribute(step, "axes");
  REQUIRE(json_is_array(axes) && json_array_size(axes) <= MAX_AXES, "it has no list of axes");
  json_int_t room = library->info.ranks;
  for (size_t i = 0; i < json_array_size(axes); i++) {
    json_int_t stride, size;
    REQUIRE(json_unpack(json_array_get(axes, i), "[II]", &stride, &size) == 0 && stride > 0 &&
                size > 0 && stride <= room && size <= room && room % (stride * size) == 0,
            "its axes are not those of the mesh, in order");
    group->axes[group->count++] = (Axis){(uint16_t)stride, (uint16_t)size};
    room = stride;
  }
  REQUIRE(layout_at(library, step, 0)->type == layout_at(library, step, 2)->type,
          "it changes the type of its rows");
  return check_rows(library, step);
}

// One call's exchange. sizes[i * members + j] rows go from member i to member j.
typedef struct {
  const int32_t *sizes;
  int members;
  int64_t width; // of a row
} RowTraffic;

static int64_t rows_sent_before(const RowTraffic *t, int sender, int receiver) {
  int64_t rows = 0;
  for (int j = 0; j < receiver; j++)
    rows += t->sizes[sender * t->members + j];
  return rows;
}

static int64_t rows_received_before(const RowTraffic *t, int sender, int receiver) {
  int64_t rows = 0;
  for (int i = 0; i < sender; i++)
    rows += t->sizes[i * t->members + receiver];
  return rows;
}

// Every member checks every other, so that none reads past a peer's rows before that peer fails.
static ShardcStatus check_sizes(const ShardcRank *rank, const RowTraffic *t) {
  const Step *step = rank->step;
  for (int i = 0; i < t->members * t->members; i++)
    REQUIRE(t->sizes[i] >= 0, "a rank would send %d rows", t->sizes[i]);
  for (int i = 0; i < t->members; i++) {
    Place place = {axes_member(step->decoded, rank->index, i), rank->call.sizes};
    int64_t held = dim_local_size(layout_at(rank->library, step, 0)->dims[0], place);
    int64_t room = dim_local_size(layout_at(rank->library, step, 2)->dims[0], place);
    REQUIRE(rows_sent_before(t, i, t->members) <= held,
            "rank %d would send more than its %lld rows", place.rank, (long long)held);
    REQUIRE(rows_received_before(t, t->members, i) <= room,
            "rank %d would receive more than the %lld rows that it has room for", place.rank,
            (long long)room);
  }
  return NULL;
}

// Fills in a message and its box for each peer that has rows, and returns how many.
static int list_messages(const ShardcRank *rank, const RowTraffic *t, bool is_sending,
                         Message *messages, Box *boxes) {
  const AxisList *group = rank->step->decoded;
  int own = axes_position(group, rank->index), count = 0;
  for (int peer = 0; peer < t->members; peer++) {
    int sender = is_sending ? own : peer, receiver = is_sending ? peer : own;
    int64_t elements = t->sizes[sender * t->members + receiver] * t->width;
    if (!elements)
      continue;
    boxes[count] = (Box){1,
                         rows_sent_before(t, sender, receiver) * t->width,
                         rows_received_before(t, sender, receiver) * t->width,
                         {elements},
                         {1},
                         {1}};
    messages[count] = (Message){axes_member(group, rank->index, peer), elements, 1, &boxes[count]};
    count++;
  }
  return count;
}

// The plan is only memory, which each call fills anew: boxes, messages, and then the sizes.
static ShardcStatus reserve_plan(const ShardcRank *rank, Scratch *plan) {
  size_t members = axes_ranks(rank->step->decoded);
  return scratch_reserve(plan, (int64_t)(2 * members * (sizeof(Box) + sizeof(Message)) +
                                         members * members * sizeof(int32_t)));
}

static ShardcStatus bind_ragged(ShardcRank *rank, const Step *step) {
  const AxisList *group = step->decoded;
  const Tensor *source = step->operands[0], *target = step->results[0];
  int members = axes_ranks(group);
  void *plan;
  TRY(recall_plan(rank, reserve_plan, &plan));
  Box *boxes = plan;
  Message *sends = (Message *)(boxes + members + members), *receives = sends + members;
  int32_t *sizes = (int32_t *)(receives + members);
  RowTraffic traffic = {sizes, members, extent(rank, source, 1, MAX_RANK)};
  const ShardShape *given = shard_shape(rank, step->operands[1]);
  REQUIRE(given->elements == (int64_t)members * members &&
              traffic.width == extent(rank, target, 1, MAX_RANK),
          "its tensors do not fit together");
  TRY(rank->backend->device->download(rank, sizes, operand(rank, 1).data, given->bytes));
  TRY(check_sizes(rank, &traffic));

  const Layout *from = layout_of(rank->library, source);
  Transfer transfer = {
      .exchange = {COLLECTIVE_PERMUTE, from, layout_of(rank->library, target), rank->call.sizes},
      .type = from->type,
      .element_bytes = dtype_bytes(from->type),
      .group = *group,
      .source = operand(rank, 0).data,
      .target = result(rank).data,
      .source_elements = shard_shape(rank, source)->elements,
      .target_elements = shard_shape(rank, target)->elements,
      .is_ragged = true,
      .record = 1,
      .send_count = list_messages(rank, &traffic, true, sends, boxes),
      .receive_count = list_messages(rank, &traffic, false, receives, boxes + members),
      .sends = sends,
      .receives = receives};
  for (int i = 0; i < transfer.send_count; i++)
    if (sends[i].peer != rank->index)
      rank->stats.bytes_sent += sends[i].elements * transfer.element_bytes;
  return rank->backend->transport->collective(rank,
                                              &(CollectiveStep){COLLECTIVE_PERMUTE, 1, &transfer});
}

RUNTIME_OP(ragged_all_to_all, "an>a", decode_ragged, bind_ragged, DECODED(AxisList, 0),
           .runs_if_empty = true, .communicates = true, .reads_on_host = true);
