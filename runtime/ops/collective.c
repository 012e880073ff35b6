#include "runtime/ops/collective.h"

#include "runtime/core/tensor.h"
#include "runtime/geometry/halo.h"
#include "runtime/ops/binder.h"

typedef struct {
  CollectiveKind kind;
  Halo (*halos)[2];       // for each tensor of a COLLECTIVE_HALO, its halo and room for a corner
  const int64_t *sources; // of a collective_permute
} DecodedCollective;

// The head of a plan's memory.
typedef struct {
  CollectiveStep step;
  int64_t bytes_sent;
  Transfer transfers[]; // without their buffers; the messages and boxes follow
} CollectivePlan;

// Planning takes two passes: the first has no memory, and counts.
typedef struct {
  Message *messages;
  Box *boxes;
  int64_t message_count, box_count;
} MessagePlanner;

int layout_record(const Layout *layout, const int64_t *sizes) {
  return combiner_takes_records(layout->combiner)
             ? (int)dim_whole_size(layout->dims[layout->rank - 1], sizes)
             : 1;
}

static void add_box(void *context, const Box *box) {
  MessagePlanner *planner = context;
  if (planner->boxes)
    planner->boxes[planner->box_count] = *box;
  planner->box_count++;
}

static int add_messages(MessagePlanner *planner, const Transfer *transfer, int rank, bool sending,
                        const Message **messages) {
  int64_t first = planner->message_count;
  for (int position = 0, members = axes_ranks(&transfer->group); position < members; position++) {
    int peer = axes_member(&transfer->group, rank, position);
    int sender = sending ? rank : peer, receiver = sending ? peer : rank;
    int64_t elements = exchange_elements(&transfer->exchange, sender, receiver);
    if (!elements)
      continue;
    int64_t first_box = planner->box_count;
    exchange_boxes(&transfer->exchange, sender, receiver, add_box, planner);
    if (planner->messages)
      planner->messages[planner->message_count] = (Message){
          peer, elements, (int)(planner->box_count - first_box), planner->boxes + first_box};
    planner->message_count++;
  }
  *messages = planner->messages ? planner->messages + first : NULL;
  return (int)(planner->message_count - first);
}

static Transfer plan_transfer(MessagePlanner *planner, Exchange exchange, int rank) {
  Place place = {rank, exchange.symbols};
  Transfer transfer = {.exchange = exchange,
                       .type = exchange.from->type,
                       .element_bytes = dtype_bytes(exchange.from->type),
                       .group = exchange_group(&exchange),
                       .source_elements = layout_local_elements(exchange.from, place),
                       .target_elements = layout_local_elements(exchange.to, place),
                       .record = layout_record(exchange.from, exchange.symbols)};
  if (exchange.kind != COLLECTIVE_ALL_REDUCE) {
    transfer.send_count = add_messages(planner, &transfer, rank, true, &transfer.sends);
    transfer.receive_count = add_messages(planner, &transfer, rank, false, &transfer.receives);
  }
  return transfer;
}

static Exchange step_exchange(const ShardcLibrary *library, const Step *step, int index,
                              const int64_t *sizes) {
  const DecodedCollective *decoded = step->decoded;
  return (Exchange){decoded->kind,
                    layout_of(library, step->operands[index]),
                    layout_of(library, step->results[index]),
                    sizes,
                    decoded->halos ? decoded->halos[index] : NULL,
                    decoded->sources};
}

// The one exchange that is given, or else that of a tensor of the running step.
static Exchange exchange_at(const ShardcRank *rank, const Exchange *only, int index) {
  if (only)
    return *only;
  return step_exchange(rank->library, rank->step, index, rank->call.sizes);
}

static ShardcStatus make_plan(const ShardcRank *rank, const Exchange *only, int count,
                              Scratch *memory) {
  MessagePlanner counted = {0};
  for (int i = 0; i < count; i++)
    plan_transfer(&counted, exchange_at(rank, only, i), rank->index);
  TRY(scratch_reserve(memory, (int64_t)(sizeof(CollectivePlan) + count * sizeof(Transfer) +
                                        counted.message_count * sizeof(Message) +
                                        counted.box_count * sizeof(Box))));
  CollectivePlan *plan = memory->data;
  *plan = (CollectivePlan){{.count = count, .transfers = plan->transfers}};
  MessagePlanner planner = {(Message *)(plan->transfers + count)};
  planner.boxes = (Box *)(planner.messages + counted.message_count);
  for (int i = 0; i < count; i++) {
    Exchange exchange = exchange_at(rank, only, i);
    plan->step.kind = exchange.kind;
    plan->transfers[i] = plan_transfer(&planner, exchange, rank->index);
    plan->bytes_sent += exchange_bytes_sent(&exchange, rank->index);
  }
  return NULL;
}

static ShardcStatus plan_collective(const ShardcRank *rank, Scratch *plan) {
  return make_plan(rank, NULL, rank->step->operand_count, plan);
}

ShardcStatus run_exchange(ShardcRank *rank, Exchange exchange, void *target, const void *source,
                          Scratch *memory) {
  TRY(make_plan(rank, &exchange, 1, memory));
  CollectivePlan *plan = memory->data;
  plan->transfers[0].source = source;
  plan->transfers[0].target = target;
  return rank->backend->transport->collective(rank, &plan->step);
}

static ShardcStatus decode_collective(ShardcLibrary *library, Step *step) {
  REQUIRE(step->operand_count == step->result_count, "it needs a result for each operand");
  for (int i = 0; i < step->operand_count; i++) {
    ShardcTensor source = whole_tensor(layout_of(library, step->operands[i]), library->bounds);
    ShardcTensor target = whole_tensor(layout_of(library, step->results[i]), library->bounds);
    target.data = &target;
    TRY(status_within(check_tensor(&target, &source, false), "result %d", i));
  }
  return NULL;
}

static ShardcStatus decode_halo(ShardcLibrary *library, Step *step) {
  REQUIRE(step->operand_count == step->result_count, "it needs a result for each operand");
  DecodedCollective *decoded = step->decoded;
  ALLOCATE(library, decoded->halos, step->operand_count);
  for (int i = 0; i < step->operand_count; i++) {
    json_t *list = json_array_get(attribute(step, "halos"), i);
    int64_t numbers[MAX_HALO_NUMBERS];
    for (int j = 0; j < MAX_HALO_NUMBERS; j++)
      numbers[j] = json_integer_value(json_array_get(list, j));
    Exchange exchange = step_exchange(library, step, i, library->bounds);
    REQUIRE(halo_parse(numbers, (int)json_array_size(list), decoded->halos[i]) &&
                halo_is_valid(&exchange),
            "its halo %d does not fit its tensors", i);
  }
  return NULL;
}

static ShardcStatus bind_collective(ShardcRank *rank, const Step *step) {
  void *memory;
  TRY(recall_plan(rank, plan_collective, &memory));
  CollectivePlan *plan = memory;
  for (int i = 0; i < step->operand_count; i++) {
    plan->transfers[i].source = rank_tensor_data(rank, step->operands[i]);
    plan->transfers[i].target = rank_tensor_data(rank, step->results[i]);
  }
  rank->stats.bytes_sent += plan->bytes_sent;
  return rank->backend->transport->collective(rank, &plan->step);
}

#define EXCHANGE(kind)                                                                             \
  NULL, decode_collective, bind_collective, DECODED(DecodedCollective, kind),                      \
      .runs_if_empty = true, .communicates = true
RUNTIME_OP(all_reduce, EXCHANGE(COLLECTIVE_ALL_REDUCE));
RUNTIME_OP(reduce_scatter, EXCHANGE(COLLECTIVE_REDUCE_SCATTER));
RUNTIME_OP(all_gather, EXCHANGE(COLLECTIVE_ALL_GATHER));
RUNTIME_OP(all_to_all, EXCHANGE(COLLECTIVE_ALL_TO_ALL));
RUNTIME_OP(permute, EXCHANGE(COLLECTIVE_PERMUTE));
RUNTIME_OP(halo, NULL, decode_halo, bind_collective, DECODED(DecodedCollective, COLLECTIVE_HALO),
           .runs_if_empty = true, .communicates = true);

static ShardcStatus decode_sources(ShardcLibrary *library, Step *step) {
  REQUIRE(step->operand_count == step->result_count, "it needs a result for each operand");
  json_t *list = attribute(step, "sources");
  int64_t rows = (int64_t)json_array_size(list), *sources;
  for (int i = 0; i < step->operand_count; i++) {
    const Layout *layout = layout_at(library, step, i);
    REQUIRE(layout == layout_of(library, step->results[i]) && layout->rank > 0 &&
                layout->dims[0]->count == 1 && layout->dims[0]->parts[0].size == rows &&
                axes_ranks(&layout->dims[0]->parts[0].axes) == rows,
            "tensor %d needs one layout, with a row for each source on each rank", i);
  }
  ALLOCATE(library, sources, rows + 1);
  for (int64_t row = 0; row < rows; row++)
    sources[row] = json_integer_value(json_array_get(list, row));
  ((DecodedCollective *)step->decoded)->sources = sources;
  return NULL;
}

RUNTIME_OP(collective_permute, NULL, decode_sources, bind_collective,
           DECODED(DecodedCollective, COLLECTIVE_PERMUTE), .runs_if_empty = true,
           .communicates = true);

static ShardcStatus bind_wait(ShardcRank *rank, const Step *step) {
  (void)step;
  return rank->backend->transport->wait ? rank->backend->transport->wait(rank) : NULL;
}

RUNTIME_OP(wait, ">", NULL, bind_wait, .runs_if_empty = true);
