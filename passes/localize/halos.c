// Turns a halo exchange into rounds of permutes, in each of which a rank sends and receives at most
// one piece. A window that reaches both neighbours takes two rounds: all pieces that go right, and
// all that go left. Splices cut the pieces out of the shard, and put them together as the halo.
#include "lib/sharding/halos.h"
#include "lib/ops/splice.h"
#include "lib/sharding/layouts.h"
#include "passes/localize/launcher.h"

typedef struct {
  int64_t size;          // of its largest piece
  SpliceRun *cut, *kept; // by member: the piece that it sends, and the one that it receives
  int *senders;          // by member; -1 for none
} HaloRound;

// One operand of the exchange. With a corner it has two dimensions, and a message for each pair of
// their rounds.
typedef struct {
  int count;
  const Halo *halos[2];
  const Part *parts[2], *rooms[2];
  GArray *rounds[2];
  Value *messages, *next;
} HaloTensor;

static void round_clear(void *data) {
  HaloRound *round = data;
  g_free(round->cut);
  g_free(round->kept);
  g_free(round->senders);
}

static void append_piece(void *pieces, const HaloPiece *piece) {
  g_array_append_vals(pieces, piece, 1);
}

// Large pieces come first, so that they share rounds. Those that go equally far never collide.
static int piece_order(gconstpointer left, gconstpointer right, void *context) {
  const HaloPiece *a = left, *b = right;
  int members = *(const int *)context;
  if (a->count != b->count)
    return a->count < b->count ? 1 : -1;
  return (a->receiver - a->sender + members) % members -
         (b->receiver - b->sender + members) % members;
}

static HaloRound *free_round(GArray *rounds, const HaloPiece *piece, int members) {
  FOR_EACH_ITEM(HaloRound, round, rounds) {
    if (!round->cut[piece->sender].count && !round->kept[piece->receiver].count)
      return round;
  }
  HaloRound round = {piece->count, g_new0(SpliceRun, members), g_new0(SpliceRun, members),
                     g_new(int, members)};
  for (int member = 0; member < members; member++)
    round.senders[member] = -1;
  g_array_append_val(rounds, round);
  return &g_array_index(rounds, HaloRound, rounds->len - 1);
}

static GArray *schedule_pieces(const Halo *halo, const Part *part) {
  int members = axes_ranks(&part->axes);
  g_autoptr(GArray) pieces = NEW_ARRAY(HaloPiece);
  for (int sender = 0; sender < members; sender++)
    halo_pieces(halo, part, sender, append_piece, pieces);
  g_array_sort_with_data(pieces, piece_order, &members);
  GArray *rounds = NEW_ARRAY(HaloRound);
  g_array_set_clear_func(rounds, round_clear);
  FOR_EACH_ITEM(HaloPiece, piece, pieces) {
    HaloRound *round = free_round(rounds, piece, members);
    round->cut[piece->sender] = (SpliceRun){0, piece->count, piece->source};
    round->kept[piece->receiver] = (SpliceRun){piece->target, piece->count, 0};
    round->senders[piece->receiver] = piece->sender;
  }
  return rounds;
}

// A group numbers its members in the mesh's order, which the dimensions' axes need not have.
static GroupCall permute_call(Program *program, const HaloTensor *t,
                              const HaloRound *const *rounds) {
  GroupCall call = {OP_GROUP_PERMUTE};
  for (int i = 0; i < t->count; i++)
    for (int j = 0; j < t->parts[i]->axes.count; j++)
      axes_add(&program->mesh, &call.axes, t->parts[i]->axes.axes[j]);
  int members = axes_ranks(&call.axes);
  g_autofree int64_t *sources = g_new(int64_t, members);
  for (int member = 0; member < members; member++) {
    int rank = axes_member(&call.axes, 0, member);
    for (int i = 0; i < t->count && rank >= 0; i++) {
      int sender = rounds[i]->senders[axes_position(&t->parts[i]->axes, rank)];
      rank = sender < 0 ? -1 : axes_member(&t->parts[i]->axes, rank, sender);
    }
    sources[member] = rank < 0 ? -1 : axes_position(&call.axes, rank);
  }
  call.sources = ints_attr(program->context, sources, members);
  return call;
}

static void add_runs(Splice *splice, Value value, int64_t step, const SpliceRun *runs) {
  memcpy(splice_add(splice, value, 1, step), runs, splice->members * sizeof *runs);
}

// x has been cut for the `chosen` rounds of the dimensions before number `depth`.
static void send_pieces(GroupLauncher *l, HaloTensor *t, int depth, const HaloRound **chosen,
                        Value x) {
  if (depth == t->count) {
    *t->next = x;
    request(l, permute_call(l->b->program, t, chosen), t->next++);
    return;
  }
  const AxisList *axes = &t->parts[depth]->axes;
  FOR_EACH_ITEM(HaloRound, round, t->rounds[depth]) {
    g_auto(Splice) cut = splice_new((int)t->halos[depth]->dim, axes_ranks(axes), NO_VALUE);
    add_runs(&cut, x, halo_step(t->halos[depth]), round->cut);
    chosen[depth] = round;
    send_pieces(
        l, t, depth + 1, chosen,
        build_local_splice(l->b, l->positions, &cut, &(Part){round->size * cut.members, *axes}));
  }
}

static Value join_pieces(const GroupLauncher *l, HaloTensor *t, int depth) {
  if (depth == t->count)
    return *t->next++;
  g_auto(Splice) halo =
      splice_new((int)t->halos[depth]->dim, axes_ranks(&t->rooms[depth]->axes), NO_VALUE);
  FOR_EACH_ITEM(HaloRound, round, t->rounds[depth]) {
    add_runs(&halo, join_pieces(l, t, depth + 1), 1, round->kept);
  }
  return build_local_splice(l->b, l->positions, &halo, t->rooms[depth]);
}

static HaloTensor schedule_tensor(const LocalOp *l, int index) {
  HaloTensor t = {0};
  size_t messages = 1;
  for (const Halo *halo = op_exchange(l->b->program, l->op, index).halo; halo;
       halo = halo->corner, t.count++) {
    t.halos[t.count] = halo;
    t.parts[t.count] = halo_part(l->layouts[index], halo);
    t.rooms[t.count] = halo_part(local_result_layout(l, index), halo);
    t.rounds[t.count] = schedule_pieces(halo, t.parts[t.count]);
    messages *= t.rounds[t.count]->len;
  }
  t.messages = t.next = g_new(Value, messages);
  return t;
}

void localize_halos(GroupLauncher *launcher, const LocalOp *l) {
  int count = result_count(l->op);
  g_autofree HaloTensor *tensors = g_new0(HaloTensor, count);
  for (int i = 0; i < count; i++) {
    Shape shape = result_shape(l->b, l->op, i);
    if (shape_elements(&shape) == 0) {
      l->results[i] = build_full(l->b, shape, 0);
      continue;
    }
    tensors[i] = schedule_tensor(l, i);
    send_pieces(launcher, &tensors[i], 0, (const HaloRound *[2]){NULL}, operand(l->op, i));
  }
  launch_requests(launcher);
  for (HaloTensor *t = tensors; t < tensors + count; t++) {
    t->next = t->messages;
    if (t->count)
      l->results[t - tensors] = join_pieces(launcher, t, 0);
    for (int i = 0; i < t->count; i++)
      g_array_unref(t->rounds[i]);
    g_free(t->messages);
  }
}
