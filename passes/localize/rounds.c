#include "passes/localize/rounds.h"

#include "lib/ops/gradient.h"
#include "lib/sharding/layouts.h"
#include "passes/localize/schedule.h"

// What a rank does in one round. The vectors are by dimension, and NO_VALUE where that stays.
typedef struct {
  GroupCall permute;
  Value picks[MAX_RANK];   // for each place of the message, where it is in the old share
  Value slots[MAX_RANK];   // for each place of the new share, where it is in the message,
  Value arrives[MAX_RANK]; // and whether it is there at all
} RoundIndices;

// This rank's entry in a table of members, as a rank that agrees with it on the group's axes. It is
// -1 for none.
static Value own_peer(Positions *positions, const AxisList *group, const int64_t *peers) {
  Builder *b = preamble_builder(positions);
  Shape shape = {SHARDC_I64, 1, {axes_ranks(group)}};
  g_autofree int64_t *ranks = g_new(int64_t, shape.dims[0]);
  for (int i = 0; i < shape.dims[0]; i++)
    ranks[i] = peers[i] < 0 ? -1 : axes_member(group, 0, (int)peers[i]);
  MlirAttribute dense =
      mlirDenseElementsAttrInt64Get(shape_type(b->program, &shape), shape.dims[0], ranks);
  Value table = build(b, OP_CONSTANT, NO_VALUES, shape, ATTRS({"value", dense}));
  return build_take(b, table, 0, own_position(positions, group));
}

// Which places of this rank's share under `own` the peer has under `other`.
static Value shared_with(Positions *positions, const DimSharding *own, const DimSharding *other,
                         Value peer) {
  Builder *b = preamble_builder(positions);
  Value shared = build_holds(b, other, peer, own_indices(positions, own));
  shared = both_masks(b, shared, compared(b, peer, "ge", 0));
  return both_masks(b, shared, own_mask(positions, own));
}

// Numbers the true elements from 0. The others get `otherwise`.
static Value numbered(Builder *b, Value mask, int64_t otherwise) {
  Value ones = build_cast(b, mask, SHARDC_I64);
  Value counts = build(b, OP_SCAN, VALUES(ones), shape_of(b->program, ones),
                       ATTRS(text_attr(b, "kind", "sum"), number_attr(b, "dim", 0)));
  return build_where(b, mask, minus(b, counts, ones), build_integer(b, SHARDC_I64, otherwise));
}

static RoundIndices build_round(Positions *positions, const RoundSchedule *schedule,
                                const PermuteRound *round) {
  Builder *b = preamble_builder(positions);
  const AxisList *group = &schedule->group;
  RoundIndices indices = {
      {OP_GROUP_PERMUTE, *group,
       .sources = ints_attr(b->program->context, round->sources, axes_ranks(group))}};
  Value source = own_peer(positions, group, round->sources);
  Value target = own_peer(positions, group, round->targets);
  Equation equation = lookup_along(1, 0);
  for (unsigned dims = schedule->dims; dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    const DimSharding *from = schedule->from->dims[dim], *to = schedule->to->dims[dim];
    Value slots = numbered(b, shared_with(positions, from, to, target), -1);
    Value zeros = build_full(b, (Shape){SHARDC_I64, 1, {round->sizes[dim]}}, 0);
    indices.picks[dim] = build_scatter(b, "set", &equation, zeros,
                                       build_count_up(b, padded_size(from)), VALUES(slots), "drop");
    indices.arrives[dim] = shared_with(positions, to, from, source);
    indices.slots[dim] = numbered(b, indices.arrives[dim], 0);
  }
  return indices;
}

// All tensors of a function that make the same change share one array of RoundIndices.
static GArray *rounds_of(const GroupLauncher *l, const MovedTensor *tensor) {
  Program *program = l->b->program;
  const Layout *pair[] = {tensor->from, tensor->to};
  const void *key = program_intern(program, (const void *)pair, sizeof pair);
  GArray *rounds = g_hash_table_lookup(l->known_rounds, key);
  if (rounds)
    return rounds;
  rounds = NEW_ARRAY(RoundIndices);
  g_auto(RoundSchedule) schedule = schedule_rounds(&program->mesh, tensor->from, tensor->to);
  FOR_EACH_ITEM(PermuteRound, round, schedule.rounds) {
    RoundIndices indices = build_round(l->positions, &schedule, round);
    g_array_append_val(rounds, indices);
  }
  g_hash_table_insert(l->known_rounds, (void *)key, rounds);
  return rounds;
}

static Value take_all(Builder *b, Value x, const Value indices[MAX_RANK]) {
  for (int dim = 0; dim < MAX_RANK; dim++)
    if (indices[dim].ptr)
      x = build_take(b, x, dim, indices[dim]);
  return x;
}

Value *start_rounds(GroupLauncher *l, const MovedTensor *tensor) {
  GArray *rounds = rounds_of(l, tensor);
  Value *messages = g_new(Value, rounds->len);
  for (guint i = 0; i < rounds->len; i++) {
    const RoundIndices *round = &g_array_index(rounds, RoundIndices, i);
    messages[i] = take_all(l->b, tensor->value, round->picks);
    if (i > 0)
      request(l, round->permute, &messages[i]);
  }
  return messages;
}

Value finish_rounds(const GroupLauncher *l, const MovedTensor *tensor, const Value *messages) {
  Builder *b = l->b;
  GArray *rounds = rounds_of(l, tensor);
  // What the first round does not bring, a later one does, or it is padding.
  Value share = take_all(b, messages[0], g_array_index(rounds, RoundIndices, 0).slots);
  for (guint i = 1; i < rounds->len; i++) {
    const RoundIndices *round = &g_array_index(rounds, RoundIndices, i);
    Value arrives = NO_VALUE;
    for (int dim = 0; dim < tensor->to->rank; dim++)
      if (round->arrives[dim].ptr)
        arrives =
            both_masks(b, arrives, build_along(b, round->arrives[dim], dim, tensor->to->rank));
    share = build_where(b, arrives, take_all(b, messages[i], round->slots), share);
  }
  return share;
}
