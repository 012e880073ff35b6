#include "lib/planner/search.h"

#include "lib/planner/descent.h"
#include "lib/planner/launches.h"
#include "lib/planner/symmetry.h"
#include "lib/support/threshold.h"

#define MERGED_FROM_NODES threshold("merged_from_nodes", 600)
enum { SPARE_LAUNCHES = 1, BISECTIONS = 3 };

// The plain plan's surcharge, in mean times of a launch.
static const double dear_launch = 2;
// Savings, as shares of the cheapest plan's time in collectives. A slight one is not worth a
// further search, and a decisive one is taken however many launches it needs.
static const double slight_saving = 0.02, decisive_saving = 0.75;

typedef struct {
  double cost;
  Traffic traffic;
  GArray *nodes;
} Plan;

static void plan_clear(Plan *plan) {
  g_array_unref(plan->nodes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Plan, plan_clear)

static Plan find_plan(Descent *descent, const Graph *graph, const CostModel *model,
                      Surcharge surcharge) {
  double cost = descend(descent, surcharge);
  return (Plan){cost, estimate_traffic(graph, model), g_array_copy(graph->nodes)};
}

static void swap_plans(Plan *a, Plan *b) {
  Plan kept = *a;
  *a = *b;
  *b = kept;
}

// Returns the nodes of the chosen plan.
static GArray *choose_plan(Graph *graph, const CostModel *model, bool is_strict) {
  g_autoptr(Descent) descent = descent_create(graph, model, is_strict);
  g_auto(Plan) cheapest = find_plan(descent, graph, model, (Surcharge){0});
  Traffic traffic = cheapest.traffic;
  if (traffic.grouped <= 1 + SPARE_LAUNCHES)
    return g_array_ref(cheapest.nodes);
  double high = dear_launch * traffic.seconds / traffic.grouped, low = 0;
  g_auto(Plan) chosen = find_plan(descent, graph, model, (Surcharge){high, true});
  double allowed = chosen.traffic.reduces_grouped + SPARE_LAUNCHES;
  double saving = chosen.cost - cheapest.cost;
  if (saving > decisive_saving * traffic.seconds || (saving > 0 && traffic.grouped <= allowed))
    return g_array_ref(cheapest.nodes);
  for (int step = 0;
       step < BISECTIONS && chosen.cost - cheapest.cost > slight_saving * traffic.seconds; step++) {
    double middle = low + (high - low) / 3;
    g_auto(Plan) plan = find_plan(descent, graph, model, (Surcharge){middle});
    bool is_allowed = plan.traffic.grouped <= allowed;
    *(is_allowed ? &high : &low) = middle;
    if (is_allowed && plan.cost < chosen.cost)
      swap_plans(&plan, &chosen);
  }
  return g_array_ref(chosen.nodes);
}

void search_layouts(Graph *graph, const CostModel *model, bool is_strict) {
  int count = (int)graph->nodes->len;
  g_autofree int *images = g_new0(int, count + 1);
  mark_blocking_edges(graph);
  g_autoptr(Graph) merged =
      count >= MERGED_FROM_NODES && !is_strict ? merge_alike_nodes(graph, images) : NULL;
  g_autoptr(GArray) decided = choose_plan(merged ? merged : graph, model, is_strict);
  for (int node = 0; node < count; node++)
    node_at(graph, node)->layouts =
        g_array_index(decided, Node, merged ? images[node] : node).layouts;
}
