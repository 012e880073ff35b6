#include "lib/planner/descent.h"

#include "lib/planner/choices.h"
#include "lib/planner/footprint.h"
#include "lib/planner/memo.h"
#include "lib/planner/pbqp.h"
#include "lib/sharding/layouts.h"
#include "lib/support/threshold.h"

#include <math.h>

// Up to FEW_AXES axes, each is tried as the one to start from, and all get two more passes. Beyond
// that, two starts and one more pass keep the number of moves in proportion to the axes.
#define FEW_AXES threshold("few_axes", 4)
#define MAX_JOINT_COSTS threshold("joint_costs", 40000)

// Of the surcharge, for a launch that is likely to be grouped with others.
static const double grouped_share = 0.02;
// In a plain plan, a reduce-scatter between layers also pays this share of the surcharge, since the
// ops after it need further collectives to put its slices together again.
static const double scatter_share = 0.5;

// A frozen weight that moves in a call also loses the packing that it got at load.
static const double unpacking_penalty = 3;

struct Descent {
  Graph *graph;
  const CostModel *model;
  bool is_strict;
  Surcharge surcharge;
  int best_start; // or NO_INDEX
  int count;
  unsigned all_axes; // of more than one rank
  AxisUsage usage;
  GArray *moves; // each of those axes, followed by its pieces between boundaries
  GHashTable *listed, *routes, *tables;
  const Role **roles;
  const Placement **given, **placements;
  const Choices **choices;
};

static const Choices *node_choices(const Descent *d, int node, unsigned active, Move move) {
  Question question = {d->roles[node], d->placements[node], active, move};
  uint64_t piece = (uint64_t)move.piece.stride << 16 | move.piece.size;
  MemoKey key = {question.role, question.current,
                 (piece << MAX_MESH_AXES | active) << MAX_MESH_AXES | move.axes};
  bool is_new;
  Choices *choices = memo_slot(d->listed, key, sizeof *choices, &is_new);
  if (is_new)
    *choices = list_choices(d->model, &d->usage, &question);
  return choices;
}

static void list_all_choices(const Descent *d, unsigned active, Move move) {
  for (int node = 0; node < d->count; node++)
    d->choices[node] = node_choices(d, node, active, move);
}

static bool is_strict_edge(const Descent *d, const Edge *edge) {
  return d->is_strict && !is_annotated(node_at(d->graph, edge->to.node));
}

static double edge_weight(const Descent *d, const Edge *edge) {
  // Under --strict an exchange is left as late as it can be, which is where the conflict shows.
  double lateness = d->is_strict ? 1 - 1e-3 * edge->to.node / d->count : 1;
  bool is_frozen = node_at(d->graph, edge->from.node)->role.is_frozen;
  return edge->repeats * lateness * (is_frozen ? unpacking_penalty : 1);
}

static Cost route_cost(const Descent *d, const Layout *from, const Layout *to, bool is_strict) {
  bool is_new;
  Cost *cost = memo_slot(d->routes, (MemoKey){from, to, is_strict}, sizeof *cost, &is_new);
  if (is_new)
    *cost = edge_cost(d->model, from, to, is_strict);
  return *cost;
}

static double with_surcharge(const Descent *d, Cost cost, bool is_blocking) {
  double launches = cost.launches;
  if (!is_blocking)
    launches -= (1 - grouped_share) *
                (d->surcharge.is_plain ? cost.all_reduces + cost.reduce_scatters : cost.launches);
  else if (d->surcharge.is_plain)
    launches += scatter_share * cost.reduce_scatters;
  return cost.seconds + d->surcharge.per_launch * launches;
}

static const double *edge_costs(const Descent *d, const Edge *edge) {
  const Choices *from = d->choices[edge->from.node], *to = d->choices[edge->to.node];
  const Layout *const *rows = from->columns[edge->from.tensor];
  const Layout *const *columns = to->columns[edge->to.tensor];
  bool is_strict = is_strict_edge(d, edge), is_new;
  MemoKey key = {(const void *)rows, (const void *)columns, edge_pricing(edge) << 1 | is_strict};
  double *costs = memo_slot(d->tables, key, sizeof(double) * from->count * to->count, &is_new);
  for (int row = 0; is_new && row < from->count; row++) {
    for (int column = 0; column < to->count; column++) {
      Cost cost = route_cost(d, rows[row], columns[column], is_strict);
      costs[row * to->count + column] = with_surcharge(d, cost, edge->is_blocking) +
                                        excess_cost(d->model, edge, rows[row], columns[column]);
    }
  }
  return costs;
}

static double move_axes(const Descent *d, unsigned active, Move move) {
  list_all_choices(d, active, move);
  g_autoptr(Pbqp) problem = pbqp_create(d->count);
  for (int node = 0; node < d->count; node++) {
    const Choices *choices = d->choices[node];
    double costs[MAX_CHOICES];
    for (int i = 0; i < choices->count; i++)
      costs[i] = with_surcharge(d, choices->costs[i], true);
    pbqp_set_node(problem, node, choices->count, costs, node_at(d->graph, node)->repeats);
  }
  FOR_EACH_ITEM(Edge, edge, d->graph->edges) {
    pbqp_add_edge(problem, edge->from.node, edge->to.node, edge_costs(d, edge),
                  edge_weight(d, edge));
  }
  g_autofree int *labels = g_new0(int, d->count + 1);
  double cost = pbqp_solve(problem, labels);
  for (int node = 0; node < d->count; node++)
    d->placements[node] = d->choices[node]->placements[labels[node]];
  return cost;
}

static void copy_placements(const Descent *d, const Placement **to, const Placement *const *from) {
  memcpy((void *)to, (const void *)from, d->count * sizeof(const Placement *));
}

static int axis_count(const Descent *d) {
  return __builtin_popcount(d->all_axes);
}

static Move move_at(const Descent *d, int index) {
  return g_array_index(d->moves, Move, index % d->moves->len);
}

// The axes come into play one by one, from the `first` move on.
static double descend_from(const Descent *d, int first) {
  copy_placements(d, d->placements, d->given);
  unsigned active = 0;
  double cost = INFINITY;
  int count = (int)d->moves->len;
  int turns = count * (axis_count(d) <= FEW_AXES ? 3 : 2);
  for (int turn = 0, settled = 0; settled < count && turn < turns; turn++) {
    Move move = move_at(d, first + turn);
    double before = turn < count ? INFINITY : cost;
    active |= move.axes;
    cost = move_axes(d, active, move);
    settled = cost < before * (1 - 1e-4) ? 1 : settled + 1;
  }
  return cost;
}

static bool is_start(const Descent *d, int index) {
  if (d->best_start != NO_INDEX)
    return index == d->best_start;
  unsigned axis = move_at(d, index).axes;
  int earlier_axes = __builtin_popcount(d->all_axes & (axis - 1));
  return (index == 0 || move_at(d, index - 1).axes != axis) &&
         (axis_count(d) <= FEW_AXES || earlier_axes == 0 || earlier_axes == axis_count(d) / 2);
}

static bool can_move_jointly(const Descent *d) {
  if (d->moves->len < 2 || d->graph->edges->len > MAX_JOINT_COSTS / 256)
    return false;
  g_autofree double *sizes = g_new0(double, d->count + 1);
  for (int node = 0; node < d->count; node++) {
    sizes[node] = 1;
    FOR_EACH_ITEM(Move, move, d->moves) {
      sizes[node] *= node_choices(d, node, d->all_axes, *move)->count;
    }
  }
  double costs = 0;
  FOR_EACH_ITEM(Edge, edge, d->graph->edges) {
    costs += sizes[edge->from.node] * sizes[edge->to.node];
  }
  return costs <= (double)MAX_JOINT_COSTS;
}

static double record_layouts(const Descent *d) {
  list_all_choices(d, d->all_axes, (Move){0});
  g_autoptr(GPtrArray) row = g_ptr_array_new();
  double cost = 0;
  for (int index = 0; index < d->count; index++) {
    Node *node = node_at(d->graph, index);
    const Choices *only = d->choices[index];
    g_ptr_array_set_size(row, 0);
    for (int tensor = 0; tensor < node->role.rule->operands + node->role.rule->results; tensor++)
      g_ptr_array_add(row, (void *)only->columns[tensor][0]);
    node->layouts = (const Layout *const *)program_intern(
        d->graph->program, (const void *)row->pdata, row->len * sizeof(void *));
    node->combines_statistics = only->costs->launches > 0;
    cost += node->repeats * only->costs->seconds;
  }
  FOR_EACH_ITEM(Edge, edge, d->graph->edges) {
    const Layout *from = end_layout(d->graph, edge->from), *to = end_layout(d->graph, edge->to);
    cost += edge_weight(d, edge) * (route_cost(d, from, to, is_strict_edge(d, edge)).seconds +
                                    excess_cost(d->model, edge, from, to));
  }
  return cost;
}

double descend(Descent *d, Surcharge surcharge) {
  d->surcharge = surcharge;
  g_hash_table_remove_all(d->tables);
  g_autofree const Placement **best = g_new0(const Placement *, d->count + 1);
  copy_placements(d, best, d->given);
  double least = INFINITY;
  int best_start = 0;
  for (int first = 0; first < (int)d->moves->len; first++) {
    double cost = is_start(d, first) ? descend_from(d, first) : INFINITY;
    if (cost < least) {
      least = cost;
      best_start = first;
      copy_placements(d, best, d->placements);
    }
  }
  d->best_start = best_start;
  copy_placements(d, d->placements, best);
  if (can_move_jointly(d))
    move_axes(d, d->all_axes, (Move){d->all_axes});
  return record_layouts(d);
}

int priced_routes(const Descent *d) {
  return (int)g_hash_table_size(d->routes);
}

static void find_boundaries(const Descent *d) {
  const Mesh *mesh = &d->graph->program->mesh;
  g_autofree bool *is_listed = g_new0(bool, mesh->ranks + 1);
  for (int axis = 0; axis < mesh->count; axis++)
    is_listed[mesh->axes[axis].stride] = is_listed[mesh->ranks] = true;
  for (int node = 0; node < d->count; node++) {
    for (int i = 0; i < 2 * d->given[node]->count; i++) {
      Axis axis = d->given[node]->at[i / 2].axis;
      int stride = axis.stride * (i % 2 ? axis.size : 1);
      if (!is_listed[stride])
        g_array_append_val(d->usage.boundaries, stride);
      is_listed[stride] = true;
    }
  }
}

static void find_axis_order(Descent *d) {
  const Mesh *mesh = &d->graph->program->mesh;
  for (int node = 0; node < d->count; node++) {
    const Placement *given = d->given[node];
    for (const Entry *minor = given->at; minor < given->at + given->count; minor++)
      for (const Entry *major = given->at; major < minor; major++)
        if (major->target == minor->target)
          d->usage.minors[mesh_axis_of(mesh, major->axis)] |= 1U << mesh_axis_of(mesh, minor->axis);
  }
}

static bool lies_within(Axis piece, int stride) {
  int span = piece.stride * piece.size;
  return piece.stride < stride && stride < span && stride % piece.stride == 0 && span % stride == 0;
}

// Pieces move one at a time, since their combinations grow exponentially with the boundaries.
static void add_piece_moves(const Descent *d, Move move, bool is_piece) {
  FOR_EACH_ITEM(int, boundary, d->usage.boundaries) {
    if (!lies_within(move.piece, *boundary))
      continue;
    Axis minor = {move.piece.stride, *boundary / move.piece.stride};
    Axis major = {*boundary, move.piece.size / minor.size};
    add_piece_moves(d, (Move){move.axes, major}, true);
    add_piece_moves(d, (Move){move.axes, minor}, true);
    return;
  }
  if (is_piece)
    g_array_append_val(d->moves, move);
}

static void list_moves(Descent *d) {
  const Mesh *mesh = &d->graph->program->mesh;
  for (int axis = 0; axis < mesh->count; axis++) {
    Move move = {1U << axis, mesh->axes[axis]};
    if (move.piece.size == 1)
      continue;
    d->all_axes |= move.axes;
    g_array_append_val(d->moves, move);
    add_piece_moves(d, move, false);
  }
}

Descent *descent_create(Graph *graph, const CostModel *model, bool is_strict) {
  Program *program = graph->program;
  int count = (int)graph->nodes->len;
  Descent *d = g_new(Descent, 1);
  *d = (Descent){graph,
                 model,
                 is_strict,
                 .best_start = NO_INDEX,
                 .count = count,
                 .usage = {g_array_new(false, false, sizeof(int))},
                 .moves = g_array_new(false, false, sizeof(Move)),
                 .listed = memo_create(),
                 .routes = memo_create(),
                 .tables = memo_create(),
                 .roles = g_new0(const Role *, count + 1),
                 .given = g_new0(const Placement *, count + 1),
                 .placements = g_new0(const Placement *, count + 1),
                 .choices = g_new0(const Choices *, count + 1)};
  for (int node = 0; node < count; node++) {
    const Role *role = &node_at(graph, node)->role;
    Placement given = annotated_placement(role->annotation);
    d->roles[node] = program_intern(program, role, sizeof *role);
    d->given[node] = program_intern(program, &given, sizeof given);
  }
  find_boundaries(d);
  find_axis_order(d);
  list_moves(d);
  return d;
}

void descent_destroy(Descent *d) {
  g_array_unref(d->usage.boundaries);
  g_array_unref(d->moves);
  g_hash_table_unref(d->listed);
  g_hash_table_unref(d->routes);
  g_hash_table_unref(d->tables);
  g_free((void *)d->roles);
  g_free((void *)d->given);
  g_free((void *)d->placements);
  g_free((void *)d->choices);
  g_free(d);
}
