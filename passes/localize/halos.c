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
  int64_t *senders;      // by member; -1 for none
  Value message;
} HaloRound;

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
                     g_new(int64_t, members)};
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

// A group numbers its members in the mesh's order, which the dimension's axes need not have.
static GroupCall permute_call(Program *program, const AxisList *axes, const int64_t *senders) {
  GroupCall call = {OP_GROUP_PERMUTE};
  for (int i = 0; i < axes->count; i++)
    axes_add(&program->mesh, &call.axes, axes->axes[i]);
  int members = axes_ranks(axes);
  g_autofree int64_t *sources = g_new(int64_t, members);
  for (int member = 0; member < members; member++)
    sources[axes_position(&call.axes, axes_member(axes, 0, member))] =
        senders[member] < 0 ? -1
                            : axes_position(&call.axes, axes_member(axes, 0, (int)senders[member]));
  call.sources = ints_attr(program->context, sources, members);
  return call;
}

static void add_runs(Splice *splice, Value value, int64_t step, const SpliceRun *runs) {
  memcpy(splice_add(splice, value, 1, step), runs, splice->members * sizeof *runs);
}

static GArray *send_pieces(GroupLauncher *l, Value shard, const Halo *halo, const Part *part) {
  int members = axes_ranks(&part->axes);
  GArray *rounds = schedule_pieces(halo, part);
  FOR_EACH_ITEM(HaloRound, round, rounds) {
    g_auto(Splice) cut = splice_new((int)halo->dim, members, NO_VALUE);
    add_runs(&cut, shard, halo_step(halo), round->cut);
    round->message =
        build_local_splice(l->b, l->positions, &cut, &(Part){round->size * members, part->axes});
    request(l, permute_call(l->b->program, &part->axes, round->senders), &round->message);
  }
  return rounds;
}

static Value join_pieces(const GroupLauncher *l, const GArray *rounds, int dim, const Part *room) {
  g_auto(Splice) halo = splice_new(dim, axes_ranks(&room->axes), NO_VALUE);
  FOR_EACH_ITEM(HaloRound, round, rounds) {
    add_runs(&halo, round->message, 1, round->kept);
  }
  return build_local_splice(l->b, l->positions, &halo, room);
}

void localize_halos(GroupLauncher *launcher, const LocalOp *l) {
  int count = result_count(l->op);
  g_autofree GArray **rounds = g_new0(GArray *, count);
  for (int i = 0; i < count; i++) {
    const Halo *halo = op_exchange(l->b->program, l->op, i).halo;
    Shape shape = result_shape(l->b, l->op, i);
    if (shape_elements(&shape))
      rounds[i] =
          send_pieces(launcher, operand(l->op, i), halo, l->layouts[i]->dims[halo->dim]->parts);
    else
      l->results[i] = build_full(l->b, shape, 0);
  }
  launch_requests(launcher);
  for (int i = 0; i < count; i++) {
    if (!rounds[i])
      continue;
    int dim = (int)op_exchange(l->b->program, l->op, i).halo->dim;
    l->results[i] =
        join_pieces(launcher, rounds[i], dim, local_result_layout(l, i)->dims[dim]->parts);
    g_array_unref(rounds[i]);
  }
}
