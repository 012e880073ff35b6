#include "lib/planner/classes.h"

#include "lib/sharding/layouts.h"

// A node's factor or a value's dimension. Only the roots of classes have the other fields set.
typedef struct {
  int parent;
  unsigned axes;
  const Patterns *patterns;
} Member;

// A factor that is one stretch of a dimension.
typedef struct {
  int dim, factor;
  Pattern stretch;
  Size size;
} Nesting;

typedef struct {
  Graph *graph;
  Member *members;
  int *first_factors; // of each node
  GArray *nestings;
} Classes;

static Member *class_of(const Classes *c, int member) {
  Member *all = c->members;
  while (all[member].parent != member)
    member = all[member].parent = all[all[member].parent].parent;
  return &all[member];
}

static void relate_end(Classes *c, int first_dim, End end) {
  const Rule *rule = node_at(c->graph, end.node)->role.rule;
  Pattern stretch = {1, 1};
  int dim = -1;
  SlotRange slots = tensor_slots(rule, end.tensor);
  for (const Slot *slot = slots.begin; slot < slots.end; slot++) {
    if (slot->dim != dim)
      stretch = (Pattern){1, dim_size(rule->wholes[end.tensor]->dims[dim = slot->dim])};
    if (stretch.inner == 0)
      continue;
    stretch.inner = size_divide(stretch.inner, slot->size);
    Nesting nesting = {first_dim + dim, c->first_factors[end.node] + slot->factor, stretch,
                       slot->size};
    if (slot->factor != WHOLE && stretch.outer == 1 && stretch.inner == 1)
      class_of(c, nesting.factor)->parent = class_of(c, nesting.dim)->parent;
    else if (slot->factor != WHOLE)
      g_array_append_val(c->nestings, nesting);
    stretch.outer = size_multiply(stretch.outer, slot->size);
  }
}

static bool add_pattern(const Classes *c, Member *class, Pattern pattern) {
  for (int i = 0; i < class->patterns->count; i++)
    if (memcmp(&class->patterns->at[i], &pattern, sizeof pattern) == 0)
      return false;
  if (class->patterns->count == MAX_PATTERNS)
    return false;
  Patterns more = *class->patterns;
  more.at[more.count++] = pattern;
  class->patterns = program_intern(c->graph->program, &more, sizeof more);
  return true;
}

static bool exchange_patterns(const Classes *c, const Nesting *nesting) {
  Member *dim = class_of(c, nesting->dim), *factor = class_of(c, nesting->factor);
  Pattern stretch = nesting->stretch;
  bool is_changed = dim->axes != factor->axes;
  dim->axes = factor->axes = dim->axes | factor->axes;
  for (int i = 0; i < factor->patterns->count; i++) {
    Pattern within = factor->patterns->at[i];
    is_changed |= add_pattern(c, dim,
                              (Pattern){size_multiply(stretch.outer, within.outer),
                                        size_multiply(stretch.inner, within.inner)});
  }
  for (int i = 0; i < dim->patterns->count; i++) {
    Pattern around = dim->patterns->at[i];
    if (size_divides(stretch.outer, around.outer) && size_divides(stretch.inner, around.inner))
      is_changed |= add_pattern(c, factor,
                                (Pattern){size_divide(around.outer, stretch.outer),
                                          size_divide(around.inner, stretch.inner)});
  }
  return is_changed;
}

static void add_annotation(const Classes *c, int node) {
  Placement given = annotated_placement(node_at(c->graph, node)->role.annotation);
  for (const Entry *entry = given.at; entry < given.at + given.count; entry++) {
    if (entry->target >= MAX_FACTORS)
      continue;
    Member *class = class_of(c, c->first_factors[node] + entry->target);
    class->axes |= 1U << mesh_axis_of(&c->graph->program->mesh, entry->axis);
    add_pattern(c, class, entry->pattern);
  }
}

static void describe_node(const Classes *c, int node) {
  Role *role = &node_at(c->graph, node)->role;
  const Patterns *patterns[MAX_FACTORS];
  for (int factor = 0; factor < role->rule->factor_count; factor++) {
    const Member *class = class_of(c, c->first_factors[node] + factor);
    patterns[factor] = class->patterns;
    role->wanted_axes |= class->axes;
  }
  role->patterns =
      (const Patterns *const *)program_intern(c->graph->program, (const void *)patterns,
                                              role->rule->factor_count * sizeof(const Patterns *));
}

static int wanted_ranks(const Classes *c, const Flow *flow, int first_dim) {
  const Mesh *mesh = &c->graph->program->mesh;
  unsigned axes = 0;
  for (int dim = 0; dim < rank_of(flow->value); dim++)
    axes |= class_of(c, first_dim + dim)->axes;
  int ranks = 1;
  for (int axis = 0; axis < mesh->count; axis++)
    ranks *= axes >> axis & 1 ? mesh->axes[axis].size : 1;
  return ranks;
}

void describe_classes(Graph *graph) {
  int nodes = (int)graph->nodes->len, count = 0;
  g_autofree int *first_factors = g_new0(int, nodes + 1);
  for (int node = 0; node < nodes; node++) {
    first_factors[node] = count;
    count += node_at(graph, node)->role.rule->factor_count;
  }
  int first_dim = count, next_dim = count;
  FOR_EACH_ITEM(Flow, flow, graph->flows) {
    count += rank_of(flow->value);
  }
  g_autofree Member *members = g_new0(Member, count + 1);
  g_autoptr(GArray) nestings = g_array_new(false, false, sizeof(Nesting));
  const Patterns *plain = program_intern(graph->program, &(Patterns){1, {{1, 1}}}, sizeof *plain);
  for (int member = 0; member < count; member++)
    members[member] = (Member){member, 0, plain};

  Classes c = {graph, members, first_factors, nestings};
  FOR_EACH_ITEM(Flow, flow, graph->flows) {
    relate_end(&c, next_dim, flow->source);
    if (flow->copy != NO_INDEX)
      relate_end(&c, next_dim, (End){flow->copy});
    FOR_EACH_FLOW_USE(use, graph, flow) {
      relate_end(&c, next_dim, use->end);
    }
    next_dim += rank_of(flow->value);
  }
  for (int node = 0; node < nodes; node++)
    if (node_at(graph, node)->role.annotation)
      add_annotation(&c, node);
  for (bool is_changed = true; is_changed;) {
    is_changed = false;
    for (guint i = 0; i < 2 * nestings->len; i++) // forth and back
      is_changed |= exchange_patterns(
          &c, &g_array_index(nestings, Nesting, MIN(i, 2 * nestings->len - 1 - i)));
  }
  for (int node = 0; node < nodes; node++)
    describe_node(&c, node);
  FOR_EACH_ITEM(Flow, flow, graph->flows) {
    flow->wanted_ranks = wanted_ranks(&c, flow, first_dim);
    first_dim += rank_of(flow->value);
  }
}
