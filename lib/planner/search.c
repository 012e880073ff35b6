#include "lib/planner/search.h"

#include "lib/planner/choices.h"
#include "lib/planner/pbqp.h"
#include "lib/sharding/cuts.h"

#include <math.h>

enum { MAX_PASSES = 3, MAX_JOINT_COSTS = 40000 };

typedef struct {
  const void *first, *second;
  uint64_t flags;
} Key;

static guint key_hash(gconstpointer data) {
  const Key *key = data;
  uint64_t mixed = ((uintptr_t)key->first * 31 + key->flags) * UINT64_C(0x9e3779b97f4a7c15);
  return (guint)(((mixed ^ (uintptr_t)key->second) * UINT64_C(0xbf58476d1ce4e5b9)) >> 32);
}

static gboolean key_equal(gconstpointer a, gconstpointer b) {
  return memcmp(a, b, sizeof(Key)) == 0;
}

// The `size` bytes that belong to a key, which the caller fills in if they are new.
static void *remembered(GHashTable *memo, Key key, size_t size, bool *is_new) {
  Key *entry = g_hash_table_lookup(memo, &key);
  if ((*is_new = !entry)) {
    entry = g_malloc0(sizeof key + size);
    *entry = key;
    g_hash_table_add(memo, entry);
  }
  return entry + 1;
}

typedef struct {
  Graph *graph;
  const CostModel *model;
  bool is_strict;
  int count;
  GArray *boundaries;
  GHashTable *listed, *routes, *tables; // equal layers ask the same questions
  const Role **roles;
  const Placement **placements;
  const Choices **choices;
} Search;

static const Choices *node_choices(const Search *s, int node, unsigned active, unsigned free) {
  Question question = {s->roles[node], s->placements[node], active, free};
  bool is_new;
  Choices *choices = remembered(s->listed, (Key){question.role, question.current, active << 8 | free},
                                sizeof *choices, &is_new);
  if (is_new)
    *choices = list_choices(s->model, s->boundaries, &question);
  return choices;
}

static double route_cost(const Search *s, const Layout *from, const Layout *to, bool is_strict) {
  bool is_new;
  double *cost = remembered(s->routes, (Key){from, to, is_strict}, sizeof *cost, &is_new);
  if (is_new)
    *cost = edge_cost(s->model, from, to, is_strict);
  return *cost;
}

static const double *edge_costs(const Search *s, const Edge *edge) {
  const Choices *from = s->choices[edge->from.node], *to = s->choices[edge->to.node];
  const Layout *const *rows = from->columns[edge->from.tensor];
  const Layout *const *columns = to->columns[edge->to.tensor];
  bool is_strict = s->is_strict && node_at(s->graph, edge->to.node)->kind != NODE_ANNOTATION, is_new;
  double *costs = remembered(s->tables, (Key){(const void *)rows, (const void *)columns, is_strict},
                             sizeof(double) * from->count * to->count, &is_new);
  for (int row = 0; is_new && row < from->count; row++)
    for (int column = 0; column < to->count; column++)
      costs[row * to->count + column] = route_cost(s, rows[row], columns[column], is_strict);
  return costs;
}

// Under --strict an exchange is left as late as it can be, which is where the conflict shows.
static double edge_weight(const Search *s, const Edge *edge) {
  return edge->repeats * (s->is_strict ? 1 - 1e-3 * edge->to.node / s->count : 1);
}

static void list_all_choices(const Search *s, unsigned active, unsigned free) {
  for (int node = 0; node < s->count; node++)
    s->choices[node] = node_choices(s, node, active, free);
}

static double move_axes(const Search *s, unsigned active, unsigned free) {
  list_all_choices(s, active, free);
  g_autoptr(Pbqp) problem = pbqp_create(s->count);
  for (int node = 0; node < s->count; node++)
    pbqp_set_node(problem, node, s->choices[node]->count, s->choices[node]->costs,
                  node_at(s->graph, node)->repeats);
  FOR_EACH_ITEM(Edge, edge, s->graph->edges) {
    pbqp_add_edge(problem, edge->from.node, edge->to.node, edge_costs(s, edge),
                  edge_weight(s, edge));
  }
  g_autofree int *labels = g_new0(int, s->count + 1);
  double cost = pbqp_solve(problem, labels);
  for (int node = 0; node < s->count; node++)
    s->placements[node] = s->choices[node]->placements[labels[node]];
  return cost;
}

static void start_from_annotations(const Search *s) {
  Program *program = s->graph->program;
  const Placement *nowhere = program_intern(program, &(Placement){0}, sizeof(Placement));
  for (int node = 0; node < s->count; node++) {
    s->placements[node] = nowhere;
    if (s->roles[node]->annotation) {
      Placement given = annotated_placement(s->roles[node]->annotation);
      s->placements[node] = program_intern(program, &given, sizeof given);
    }
  }
}

// The axes come into play one by one, from `axes[first]` on.
static double descend(const Search *s, const int *axes, int count, int first) {
  start_from_annotations(s);
  unsigned active = 0;
  double cost = INFINITY;
  for (int turn = 0, settled = 0; settled < count && turn < MAX_PASSES * count; turn++) {
    unsigned axis = 1U << axes[(first + turn) % count];
    double before = active & axis ? cost : INFINITY;
    active |= axis;
    cost = move_axes(s, active, axis);
    settled = cost < before * (1 - 1e-4) ? 1 : settled + 1;
    settled = turn + 1 < count ? 0 : settled;
  }
  return cost;
}

static bool can_move_jointly(const Search *s, unsigned all) {
  if (s->graph->edges->len > MAX_JOINT_COSTS / 16)
    return false;
  g_autofree double *sizes = g_new0(double, s->count + 1);
  for (int node = 0; node < s->count; node++) {
    sizes[node] = 1;
    for (unsigned rest = all; rest; rest &= rest - 1)
      sizes[node] *= node_choices(s, node, all, rest & -rest)->count;
  }
  double costs = 0;
  FOR_EACH_ITEM(Edge, edge, s->graph->edges) {
    costs += sizes[edge->from.node] * sizes[edge->to.node];
  }
  return costs <= MAX_JOINT_COSTS;
}

static void find_boundaries(const Search *s) {
  const Mesh *mesh = &s->graph->program->mesh;
  g_autofree bool *is_listed = g_new0(bool, mesh->ranks + 1);
  for (int axis = 0; axis < mesh->count; axis++)
    is_listed[mesh->axes[axis].stride] = is_listed[mesh->ranks] = true;
  start_from_annotations(s);
  for (int node = 0; node < s->count; node++) {
    for (int i = 0; i < 2 * s->placements[node]->count; i++) {
      Axis axis = s->placements[node]->at[i / 2].axis;
      int stride = axis.stride * (i % 2 ? axis.size : 1);
      if (!is_listed[stride])
        g_array_append_val(s->boundaries, stride);
      is_listed[stride] = true;
    }
  }
}

static double search_all_starts(const Search *s, unsigned all) {
  int axes[MAX_MESH_AXES], count = 0;
  for (unsigned rest = all; rest; rest &= rest - 1)
    axes[count++] = __builtin_ctz(rest);
  size_t size = s->count * sizeof(const Placement *);
  g_autofree void *best = g_memdup2((const void *)s->placements, size + 1);
  double least = count ? INFINITY : 0;
  for (int first = 0; first < count; first++) {
    double cost = descend(s, axes, count, first);
    if (cost < least) {
      least = cost;
      memcpy(best, (const void *)s->placements, size);
    }
  }
  memcpy((void *)s->placements, best, size);
  return count > 1 && can_move_jointly(s, all) ? move_axes(s, all, all) : least;
}

static void record_layouts(const Search *s, unsigned all) {
  list_all_choices(s, all, 0);
  g_autoptr(GPtrArray) row = g_ptr_array_new();
  for (int node = 0; node < s->count; node++) {
    const Rule *rule = s->roles[node]->rule;
    g_ptr_array_set_size(row, 0);
    for (int tensor = 0; tensor < rule->operands + rule->results; tensor++)
      g_ptr_array_add(row, (void *)s->choices[node]->columns[tensor][0]);
    node_at(s->graph, node)->layouts = (const Layout *const *)program_intern(
        s->graph->program, (const void *)row->pdata, row->len * sizeof(void *));
  }
}

double search_layouts(Graph *graph, const CostModel *model, bool is_strict) {
  int count = (int)graph->nodes->len;
  g_autoptr(GArray) boundaries = g_array_new(false, false, sizeof(int));
  g_autoptr(GHashTable) listed = g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
  g_autoptr(GHashTable) routes = g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
  g_autoptr(GHashTable) tables = g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
  g_autofree const Role **roles = g_new0(const Role *, count + 1);
  g_autofree const Placement **placements = g_new0(const Placement *, count + 1);
  g_autofree const Choices **choices = g_new0(const Choices *, count + 1);
  Search s = {graph,  model,  is_strict, count,      boundaries, listed,
              routes, tables, roles,     placements, choices};
  for (int node = 0; node < count; node++)
    roles[node] = program_intern(graph->program, &node_at(graph, node)->role, sizeof(Role));
  unsigned all = 0;
  for (int axis = 0; axis < graph->program->mesh.count; axis++)
    all |= (unsigned)(graph->program->mesh.axes[axis].size > 1) << axis;

  find_boundaries(&s);
  double cost = search_all_starts(&s, all);
  record_layouts(&s, all);
  return cost;
}
