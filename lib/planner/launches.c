#include "lib/planner/launches.h"

#include "lib/sharding/reshard.h"
#include "lib/support/threshold.h"

#define GROUPED_BYTES threshold("grouped_bytes", 4 << 20)

static bool is_heavy(const Node *node) {
  const Rule *rule = node->role.rule;
  return rule->flops > 0 || rule->statistic_bytes || rule_looks_up(rule);
}

// The heavy nodes, and those that come after one (or before one).
static bool *spread_from_heavy(const Graph *graph, bool is_forward) {
  bool *reached = g_new0(bool, graph->nodes->len + 1);
  for (guint node = 0; node < graph->nodes->len; node++)
    reached[node] = is_heavy(node_at(graph, (int)node));
  for (bool is_changed = true; is_changed;) {
    is_changed = false;
    for (guint i = 0, count = graph->edges->len; i < count; i++) {
      const Edge *edge = &g_array_index(graph->edges, Edge, is_forward ? i : count - 1 - i);
      int from = is_forward ? edge->from.node : edge->to.node;
      int to = is_forward ? edge->to.node : edge->from.node;
      // An update reaches its argument only in the next call.
      if (reached[from] && !reached[to] && node_at(graph, edge->to.node)->kind != NODE_ARGUMENT)
        reached[to] = is_changed = true;
    }
  }
  return reached;
}

void mark_blocking_edges(Graph *graph) {
  g_autofree bool *is_after = spread_from_heavy(graph, true);
  g_autofree bool *is_before = spread_from_heavy(graph, false);
  FOR_EACH_ITEM(Edge, edge, graph->edges) {
    bool is_update = node_at(graph, edge->to.node)->kind == NODE_ARGUMENT;
    edge->is_blocking |= is_after[edge->from.node] && is_before[edge->to.node] && !is_update;
  }
}

Traffic estimate_traffic(const Graph *graph, const CostModel *model) {
  Program *program = graph->program;
  Traffic traffic = {0};
  FOR_EACH_ITEM(Node, node, graph->nodes) {
    traffic.grouped += node->combines_statistics ? node->repeats : 0;
  }
  traffic.reduces_grouped = traffic.grouped;
  g_autoptr(GHashTable) groups = g_hash_table_new(NULL, NULL);
  FOR_EACH_ITEM(Edge, edge, graph->edges) {
    const Layout *at = end_layout(graph, edge->from), *to = end_layout(graph, edge->to);
    if (at == to || !route_exists(at, to))
      continue;
    Route route = find_route(program, &model->machine, at, to);
    traffic.seconds += edge->repeats * route_seconds(&model->machine, &route);
    for (const RouteStep *hop = route.steps; hop < route.steps + route.count; at = hop++->layout) {
      if (hop->kind == OP_LOCAL_SLICE)
        continue;
      bool reduces = hop->kind == OP_ALL_REDUCE;
      bool is_small = layout_local_bytes(hop->layout, largest_place(program)) < GROUPED_BYTES;
      unsigned group = hop->kind << MAX_MESH_AXES | reshard_axes(&program->mesh, at, hop->layout);
      double launches = edge->is_blocking || !(reduces || is_small)
                            ? edge->repeats
                            : g_hash_table_add(groups, GUINT_TO_POINTER(group));
      traffic.grouped += launches;
      traffic.reduces_grouped += reduces ? launches : edge->repeats;
    }
  }
  return traffic;
}
