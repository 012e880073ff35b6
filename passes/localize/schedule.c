#include "passes/localize/schedule.h"

#include "lib/sharding/layouts.h"
#include "passes/localize/launcher.h"

typedef struct {
  int source, target; // a rank that has the elements, and the member that needs them
  int64_t elements, sizes[MAX_RANK];
} RoundMessage;

// Where index `at` of a dimension lies.
typedef struct {
  int rank;    // the first that holds it
  int64_t run; // how many indices from it on lie there too, at least
} IndexOwner;

static IndexOwner owner_of(const DimSharding *dim, int64_t at) {
  int64_t stride = dim_size(dim);
  IndexOwner owner = {0, stride - at};
  EACH_PART (part, dim) {
    stride /= part->size;
    int64_t index = at / stride % part->size, count = part->size;
    for (int i = 0; i < part->axes.count; i++) {
      Axis axis = part->axes.axes[i];
      int64_t block = (count + axis.size - 1) / axis.size, coordinate = index / block;
      owner.rank += (int)coordinate * axis.stride;
      index -= coordinate * block;
      count = MIN(count - coordinate * block, block);
    }
    if (part->axes.count)
      owner.run = (count - index) * stride - at % stride;
  }
  return owner;
}

typedef struct {
  int source; // a position on the axes of the old sharding
  int64_t count;
} ShardOverlap;

// For each position on the axes of `to`, an array of the old shards that overlap its new one.
static GPtrArray *find_overlaps(const DimSharding *from, const DimSharding *to) {
  AxisList from_axes = dim_axes(from), to_axes = dim_axes(to);
  GPtrArray *overlaps = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
  for (int i = 0; i < axes_ranks(&to_axes); i++)
    g_ptr_array_add(overlaps, NEW_ARRAY(ShardOverlap));
  for (int64_t at = 0; at < dim_size(from);) {
    IndexOwner old = owner_of(from, at), new = owner_of(to, at);
    GArray *list = overlaps->pdata[axes_position(&to_axes, new.rank)];
    ShardOverlap overlap = {axes_position(&from_axes, old.rank), MIN(old.run, new.run)};
    guint i = list->len;
    while (i > 0 && g_array_index(list, ShardOverlap, i - 1).source != overlap.source)
      i--;
    if (i > 0)
      g_array_index(list, ShardOverlap, i - 1).count += overlap.count;
    else
      g_array_append_val(list, overlap);
    at += overlap.count;
  }
  return overlaps;
}

static int by_falling_size(gconstpointer a, gconstpointer b) {
  int64_t first = ((const RoundMessage *)a)->elements, second = ((const RoundMessage *)b)->elements;
  return (first < second) - (first > second);
}

// Starts with one message for each member, and splits them all along one dimension after another.
static GArray *list_messages(const RoundSchedule *r) {
  GArray *messages = NEW_ARRAY(RoundMessage);
  for (int i = 0; i < axes_ranks(&r->group); i++) {
    RoundMessage message = {axes_member(&r->group, 0, i), i, 1};
    g_array_append_val(messages, message);
  }
  for (unsigned dims = r->dims; dims; dims &= dims - 1) {
    int dim = __builtin_ctz(dims);
    const DimSharding *from = r->from->dims[dim], *to = r->to->dims[dim];
    AxisList from_axes = dim_axes(from), to_axes = dim_axes(to);
    g_autoptr(GPtrArray) overlaps = find_overlaps(from, to);
    g_autoptr(GArray) unsplit = messages;
    messages = NEW_ARRAY(RoundMessage);
    FOR_EACH_ITEM(RoundMessage, whole, unsplit) {
      GArray *list =
          overlaps->pdata[axes_position(&to_axes, axes_member(&r->group, 0, whole->target))];
      FOR_EACH_ITEM(ShardOverlap, overlap, list) {
        RoundMessage message = *whole;
        message.source = axes_member(&from_axes, whole->source, overlap->source);
        message.sizes[dim] = overlap->count;
        message.elements *= overlap->count;
        g_array_append_val(messages, message);
      }
    }
  }
  g_array_sort(messages, by_falling_size);
  return messages;
}

static PermuteRound *round_at(RoundSchedule *r, guint index) {
  if (index == r->rounds->len) {
    int members = axes_ranks(&r->group);
    PermuteRound round = {g_new(int64_t, members), g_new(int64_t, members)};
    for (int i = 0; i < members; i++)
      round.sources[i] = round.targets[i] = -1;
    g_array_append_val(r->rounds, round);
  }
  return &g_array_index(r->rounds, PermuteRound, index);
}

// Adds the message to a round, if its target and some replica of its source are idle there.
static bool join_round(const RoundSchedule *r, PermuteRound *round, const RoundMessage *message) {
  int replicas = axes_ranks(&r->replicas), nearest = axes_position(&r->replicas, message->source);
  for (int i = 0; i < replicas && round->sources[message->target] < 0; i++) {
    int rank = axes_member(&r->replicas, message->source, (nearest + i) % replicas);
    int source = axes_position(&r->group, rank);
    if (round->targets[source] >= 0)
      continue;
    round->sources[message->target] = source;
    round->targets[source] = message->target;
    for (int dim = 0; dim < MAX_RANK; dim++)
      round->sizes[dim] = MAX(round->sizes[dim], message->sizes[dim]);
    return true;
  }
  return false;
}

// The first round after round 0 that has the message's sizes, and in which `member` does not send,
// or does not receive. NULL if there is none.
static PermuteRound *idle_round(RoundSchedule *r, const RoundMessage *message, int member,
                                bool sends) {
  for (guint i = 1; i < r->rounds->len; i++) {
    PermuteRound *round = round_at(r, i);
    if ((sends ? round->targets : round->sources)[member] < 0 &&
        memcmp(round->sizes, message->sizes, sizeof round->sizes) == 0)
      return round;
  }
  return NULL;
}

// Moves what `source` sends in one round to another, in which it is idle. A rival that sends to the
// same target there moves the other way, which may displace the rival's own message in turn.
static void move_message(PermuteRound *from, PermuteRound *to, int64_t source) {
  int64_t target = from->targets[source], rival = to->sources[target];
  from->targets[source] = from->sources[target] = -1;
  to->targets[source] = target;
  to->sources[target] = source;
  if (rival < 0)
    return;
  to->targets[rival] = -1;
  if (from->targets[rival] >= 0)
    move_message(from, to, rival);
  from->targets[rival] = target;
  from->sources[target] = rival;
}

// The message's target is idle in one round, and its source in another. Moving messages between the
// two frees both in the first, as in the proof of Koenig's theorem on colouring edges. So equal
// messages take only as many rounds as the busiest rank has messages.
static bool join_by_moving(RoundSchedule *r, const RoundMessage *message) {
  int source = axes_position(&r->group, message->source);
  PermuteRound *receiving = idle_round(r, message, message->target, false);
  PermuteRound *sending = idle_round(r, message, source, true);
  if (!receiving || !sending)
    return false;
  move_message(receiving, sending, source);
  return join_round(r, receiving, message);
}

static void find_group(const Mesh *mesh, RoundSchedule *r) {
  const Layout *from = r->from, *to = r->to;
  unsigned named = 0;
  for (unsigned dims = r->dims; dims; dims &= dims - 1) {
    AxisList old = dim_axes(from->dims[__builtin_ctz(dims)]);
    AxisList new = dim_axes(to->dims[__builtin_ctz(dims)]);
    named |= mesh_axes_of(mesh, &old) | mesh_axes_of(mesh, &new);
  }
  r->group = whole_axes(mesh, named);
  r->replicas = axes_without(r->group, &from->pending);
  for (int dim = 0; dim < from->rank; dim++) {
    AxisList used = dim_axes(from->dims[dim]);
    r->replicas = axes_without(r->replicas, &used);
  }
}

// The largest messages come first, so that those of a round are about as large as each other.
RoundSchedule schedule_rounds(const Mesh *mesh, const Layout *from, const Layout *to) {
  RoundSchedule r = {from, to, differing_dims(from, to), .rounds = NEW_ARRAY(PermuteRound)};
  find_group(mesh, &r);
  g_autoptr(GArray) messages = list_messages(&r);
  round_at(&r, 0);
  FOR_EACH_ITEM(RoundMessage, message, messages) {
    guint index = axes_position(&r.group, message->source) != message->target;
    while (index < r.rounds->len && !join_round(&r, round_at(&r, index), message))
      index++;
    if (index == r.rounds->len && !join_by_moving(&r, message))
      join_round(&r, round_at(&r, index), message);
  }
  return r;
}

void round_schedule_clear(RoundSchedule *schedule) {
  FOR_EACH_ITEM(PermuteRound, round, schedule->rounds) {
    g_free(round->sources);
    g_free(round->targets);
  }
  g_array_unref(schedule->rounds);
}
