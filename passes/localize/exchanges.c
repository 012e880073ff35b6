// Moves a tensor between two layouts by the digits of its index (digits.h), in up to four steps.
//
//   1. A rank picks its own value of each gained digit whose axis the tensor is replicated on.
//   2. An all-to-all trades the other gained digits for lost ones.
//   3. A permute takes the blocks to the right ranks.
//   4. An all-gather collects the other lost digits.
//
// A local slice, an all-to-all and an all-gather are one step each. For any other change, a digit
// may travel on another axis than its own, its carrier, and the permute makes up for that. From
// [8{"x"}, 8] to [8, 8{"x"}] with x=2 and y=2 it is an all-to-all. From 8{"x"} to 8{"y"} with x=4
// and y=2, the major digit moves from x to y by the permute. The minor one is then gathered on a
// piece of x, which the second layout leaves free.
//
// Steps 2 and 3 together would send a block twice. So where a rank trades only a few blocks, each
// goes straight to its rank by a permute of its own.
#include "lib/cost/tuning.h"
#include "lib/ops/gradient.h"
#include "lib/sharding/layouts.h"
#include "passes/localize/digits.h"
#include "passes/localize/itinerary.h"
#include "passes/localize/rounds.h"

typedef struct {
  MovedTensor *tensor;
  IndexDigits digits;
  DigitTensor share;
  // The carriers, by digit. An axis of size 0 is none. A traded axis stands at both of its digits.
  Axis picked[MAX_INDEX_DIGITS], traded_away[MAX_INDEX_DIGITS], traded_for[MAX_INDEX_DIGITS],
      gathered[MAX_INDEX_DIGITS];
  DigitOrder away; // the gained digits that are traded, as `trading` numbers them
  AxisList trading;
  AxisList group; // the named axes on which anything changes
  bool permutes;
  Value *blocks;   // the traded ones, where each has its own permute
  Value *messages; // of rounds, which replace all of the above where there are no digits
} DigitExchange;

static bool same_axis(Axis a, Axis b) {
  return a.stride == b.stride && a.size == b.size;
}

// Axes of prime size that may still become carriers. One that is taken has size 0.
typedef struct {
  int count;
  Axis at[MAX_INDEX_DIGITS];
} CarrierPool;

static CarrierPool unused_axes(const DigitExchange *e, const Layout *layout) {
  Axis used[MAX_AXIS_DIGITS];
  AxisList unused = e->group;
  for (int i = layout_axes(layout, used); i-- > 0;)
    axes_remove(&unused, used[i]);
  CarrierPool pool = {0};
  for (int i = 0; i < unused.count; i++)
    pool.count +=
        prime_pieces(unused.axes[i], e->tensor->from, e->tensor->to, pool.at + pool.count);
  return pool;
}

// Gives a carrier from the pool to each digit of `wanting` that can have one: its own axis, or with
// `any` another of that size. Those digits then leave `wanting`.
static void assign_carriers(CarrierPool *wanting, CarrierPool *pool, bool any, Axis *carriers) {
  for (int i = 0; i < wanting->count; i++)
    for (int j = 0; j < pool->count && wanting->at[i].size; j++)
      if (any ? pool->at[j].size == wanting->at[i].size : same_axis(pool->at[j], wanting->at[i])) {
        carriers[i] = pool->at[j];
        wanting->at[i] = pool->at[j] = (Axis){0};
      }
}

static bool is_own_carrier(const DigitExchange *e, int i) {
  const IndexDigit *digit = &e->digits.at[i];
  switch (digit->role) {
  case DIGIT_GAINED:
    return same_axis(digit->to, e->picked[i].size ? e->picked[i] : e->traded_away[i]);
  case DIGIT_LOST:
    return !e->gathered[i].size || same_axis(digit->from, e->gathered[i]);
  default:
    return same_axis(digit->from, digit->to);
  }
}

// With `picks_any`, gained digits are picked on whatever axes are free, which needs a permute.
static void choose_carriers(DigitExchange *e, bool picks_any) {
  int count = e->digits.count;
  CarrierPool gained = {count}, lost = {count};
  for (int i = 0; i < count; i++) {
    const IndexDigit *digit = &e->digits.at[i];
    e->picked[i] = e->traded_away[i] = e->traded_for[i] = e->gathered[i] = (Axis){0};
    if (digit->role == DIGIT_GAINED)
      gained.at[i] = digit->to;
    if (digit->role == DIGIT_LOST)
      lost.at[i] = digit->from;
  }
  CarrierPool free_before = unused_axes(e, e->tensor->from);
  CarrierPool free_after = unused_axes(e, e->tensor->to);
  assign_carriers(&gained, &free_before, false, e->picked);
  if (!picks_any)
    assign_carriers(&gained, &lost, false, e->traded_away);
  assign_carriers(&gained, &free_before, true, e->picked);
  assign_carriers(&gained, &lost, false, e->traded_away);
  assign_carriers(&gained, &lost, true, e->traded_away);
  for (int i = 0; i < count; i++)
    if (e->digits.at[i].role == DIGIT_LOST && !lost.at[i].size)
      e->traded_for[i] = e->digits.at[i].from;
  assign_carriers(&lost, &free_after, false, e->gathered);
  assign_carriers(&lost, &free_after, true, e->gathered);
  e->permutes = false;
  for (int i = 0; i < count; i++)
    e->permutes |= !is_own_carrier(e, i);
}

static bool plan_steps(const Mesh *mesh, DigitExchange *e) {
  if (!find_index_digits(e->tensor->from, e->tensor->to, &e->digits))
    return false;
  unsigned named = 0;
  for (const IndexDigit *digit = e->digits.at; digit < e->digits.at + e->digits.count; digit++) {
    if (same_axis(digit->from, digit->to))
      continue;
    named |= digit->from.size ? 1U << mesh_axis_of(mesh, digit->from) : 0;
    named |= digit->to.size ? 1U << mesh_axis_of(mesh, digit->to) : 0;
  }
  e->group = whole_axes(mesh, named);
  choose_carriers(e, false);
  if (e->permutes)
    choose_carriers(e, true);
  e->away = digits_on_axes(&e->digits, e->traded_away, mesh, &e->trading);
  return true;
}

// Numbers the block that a rank needs after the permute, or has before it. Of its traded blocks, it
// then has the one that is `turn` places after its own.
static int block_number(const DigitExchange *e, int rank, bool after, int turn) {
  int number = axes_position(&e->tensor->from->pending, rank), traded = 0;
  for (int i = 0; i < e->digits.count; i++) {
    const IndexDigit *digit = &e->digits.at[i];
    Axis axis = after ? digit->to : digit->from;
    if (digit->role == DIGIT_GAINED && (!after || !e->picked[i].size))
      axis = e->picked[i];
    if (digit->role == DIGIT_LOST && (after || !e->gathered[i].size))
      axis = e->gathered[i];
    if (axis.size)
      number = number * axis.size + axis_coordinate(axis, rank);
  }
  for (int i = 0; i < e->away.count; i++) {
    Axis axis = after ? e->digits.at[e->away.at[i]].to : e->traded_away[e->away.at[i]];
    traded = traded * axis.size + axis_coordinate(axis, rank);
  }
  int blocks = axes_ranks(&e->trading);
  return number * blocks + (traded + turn) % blocks;
}

// As many members have each block as need it. One that has its own keeps it.
static void request_permute(GroupLauncher *l, const DigitExchange *e, int turn, Value *value) {
  Program *program = l->b->program;
  int members = axes_ranks(&e->group);
  g_autofree int64_t *sources = g_new(int64_t, members);
  // For each block a list of the members that can send it, numbered from 1.
  g_autofree int *first = g_new0(int, program->mesh.ranks), *next = g_new(int, members);
  g_autofree int *needs = g_new(int, members);
  for (int i = members; i-- > 0;) {
    int rank = axes_member(&e->group, 0, i), has = block_number(e, rank, false, turn);
    needs[i] = block_number(e, rank, true, 0);
    sources[i] = has == needs[i] ? i : -1;
    if (has != needs[i]) {
      next[i] = first[has];
      first[has] = i + 1;
    }
  }
  bool sends = false;
  for (int i = 0; i < members; i++)
    if (sources[i] < 0) {
      sources[i] = first[needs[i]] - 1;
      first[needs[i]] = next[sources[i]];
      sends = true;
    }
  MlirAttribute table = ints_attr(program->context, sources, members);
  if (sends)
    request(l, (GroupCall){OP_GROUP_PERMUTE, e->group, .sources = table}, value);
}

// Sends the traded blocks one by one, each rank starting with its own.
static void start_turns(GroupLauncher *l, DigitExchange *e) {
  Builder *b = l->b;
  int count = axes_ranks(&e->trading);
  Shape shape = shape_of(b->program, e->share.value);
  Value blocks = build_reshape(b, e->share.value,
                               (Shape){shape.type, 2, {count, shape_elements(&shape) / count}});
  Value turns = plus(b, build_count_up(b, count), own_position(l->positions, &e->trading));
  blocks = build_take(b, blocks, 0, with_integer(b, OP_REM, turns, count));
  e->blocks = g_new(Value, count);
  for (int turn = 0; turn < count; turn++) {
    e->blocks[turn] = build_slice(b, blocks, 0, turn, 1);
    request_permute(l, e, turn, &e->blocks[turn]);
  }
}

// A rank that needs traded block q got it from position p in turn q - p.
static void finish_turns(GroupLauncher *l, DigitExchange *e) {
  Builder *b = l->b;
  int count = axes_ranks(&e->trading);
  AxisList needed = {0};
  for (int i = 0; i < e->away.count; i++)
    axes_append(&needed, e->digits.at[e->away.at[i]].to);
  Value own = with_integer(b, OP_ADD, own_position(l->positions, &needed), count);
  Value turns = with_integer(b, OP_REM, minus(b, own, build_count_up(b, count)), count);
  e->share.value = build_take(b, build_concatenate(b, e->blocks, count, 0), 0, turns);
  g_free(e->blocks);
}

// The steps. Each asks for its collective, if it has one.

static void start_all_to_all(GroupLauncher *l, DigitExchange *e) {
  const Mesh *mesh = &l->b->program->mesh;
  AxisList axes;
  e->share = split_share(l, &e->digits, e->tensor->value);
  pick_digits(l, &e->share, e->picked);
  DigitOrder gathered = digits_on_axes(&e->digits, e->gathered, mesh, &axes);
  DigitOrder received = digits_on_axes(&e->digits, e->traded_for, mesh, &axes);
  const DigitOrder *joined = gathered.count ? &gathered : &received;
  lead_with(l->b, &e->share, &e->away, joined->count ? e->digits.at[joined->at[0]].dim : -1);
  replace_leading(&e->share, e->away.count, &received);
  if (e->permutes && e->away.count && axes_ranks(&e->trading) <= MOST_PERMUTE_ROUNDS)
    start_turns(l, e);
  else
    request(l, (GroupCall){OP_GROUP_ALL_TO_ALL, e->trading}, &e->share.value);
}

static void start_permute(GroupLauncher *l, DigitExchange *e) {
  if (e->blocks)
    finish_turns(l, e);
  else if (e->permutes)
    request_permute(l, e, 0, &e->share.value);
}

static void start_all_gather(GroupLauncher *l, DigitExchange *e) {
  AxisList axes;
  DigitOrder gathered = digits_on_axes(&e->digits, e->gathered, &l->b->program->mesh, &axes);
  replace_leading(&e->share, 0, &gathered);
  request(l, (GroupCall){OP_GROUP_ALL_GATHER, axes}, &e->share.value);
}

// A value that becomes a pending sum counts on the first rank of the new axes.
static Value count_once(const GroupLauncher *l, const MovedTensor *tensor, Value share) {
  AxisList added = axes_without(tensor->to->pending, &tensor->from->pending);
  if (!added.count || tensor->to->combiner != COMBINE_SUM)
    return share;
  Value is_first = compared(l->b, own_position(l->positions, &added), "eq", 0);
  return build_where(l->b, is_first, share, scalar_like(l->b, share, -0.0));
}

static void exchange_all(GroupLauncher *l, MovedTensor *tensors, int count) {
  static void (*const steps[])(GroupLauncher *, DigitExchange *) = {start_all_to_all, start_permute,
                                                                    start_all_gather};
  g_autofree DigitExchange *exchanges = g_new0(DigitExchange, count);
  for (int i = 0; i < count; i++) {
    exchanges[i].tensor = &tensors[i];
    if (!plan_steps(&l->b->program->mesh, &exchanges[i]))
      exchanges[i].messages = start_rounds(l, &tensors[i]);
  }
  for (size_t step = 0; step < G_N_ELEMENTS(steps); step++) {
    for (DigitExchange *e = exchanges; e < exchanges + count; e++)
      if (!e->messages)
        steps[step](l, e);
    launch_requests(l);
  }
  for (DigitExchange *e = exchanges; e < exchanges + count; e++) {
    Value share = e->messages ? finish_rounds(l, e->tensor, e->messages)
                              : join_share(l, &e->share, e->tensor->to);
    e->tensor->value = count_once(l, e->tensor, share);
    g_free(e->messages);
  }
}

void localize_exchanges(GroupLauncher *l, MovedTensor *tensors, int count) {
  g_autofree Itinerary *itineraries = g_new(Itinerary, count);
  g_autofree MovedTensor *legs = g_new(MovedTensor, count);
  for (int i = 0; i < count; i++)
    itineraries[i] = find_itinerary(l->b->program, tensors[i].from, tensors[i].to);
  for (int stop = 1; stop < ITINERARY_STOPS; stop++) {
    int moved = 0;
    for (int i = 0; i < count; i++) {
      const Layout *const *at = itineraries[i].layouts + stop;
      if (at[-1] != at[0])
        legs[moved++] = (MovedTensor){at[-1], at[0], tensors[i].value};
    }
    exchange_all(l, legs, moved);
    for (int i = count; i-- > 0;)
      if (itineraries[i].layouts[stop - 1] != itineraries[i].layouts[stop])
        tensors[i].value = legs[--moved].value;
  }
}
