// Picks the plan. The descent minimises time alone, so it runs several times, under different
// prices on two things that time leaves out: the number of launches, and memory.
#include "lib/planner/descent.h"
#include "lib/planner/footprint.h"
#include "lib/planner/launches.h"
#include "lib/planner/planner.h"
#include "lib/planner/symmetry.h"

// Effort. Smaller graphs are searched as they are, since merging could lose their best plan.
#define MERGED_FROM_NODES threshold("merged_from_nodes", 600)
// Effort: how many launch penalties are tried, and the factor from one memory price to the next.
enum { PENALTY_TRIALS = 3, PRICE_STEP = 16 };

typedef struct {
  GArray *nodes;
  double cost, excess_price, peak_bytes;
  Traffic traffic;
} Candidate;

static void candidate_clear(void *candidate) {
  g_array_unref(((Candidate *)candidate)->nodes);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Candidate, candidate_clear)

static Candidate find_plan(Descent *descent, const Graph *graph, const CostModel *model,
                           LaunchPenalty penalty) {
  double cost = descend(descent, penalty);
  return (Candidate){g_array_copy(graph->nodes), cost, .traffic = estimate_traffic(graph, model)};
}

// Returns the nodes of the cheapest plan that takes no more launches than the baseline. The machine
// model does not see that a blocking collective ends a fused kernel and makes all ranks wait.
static GArray *trade_launches(Graph *graph, const CostModel *model) {
  g_autoptr(Descent) descent = descent_create(graph, model);
  g_auto(Candidate) cheapest = find_plan(descent, graph, model, (LaunchPenalty){0});
  Traffic traffic = cheapest.traffic;
  if (traffic.launches <= 1 + SPARE_LAUNCHES)
    return g_array_ref(cheapest.nodes);
  double high = BASELINE_LAUNCH_PENALTY * traffic.seconds / traffic.launches, low = 0;
  g_auto(Candidate) chosen = find_plan(descent, graph, model, (LaunchPenalty){high, true});
  double allowed = chosen.traffic.baseline_launches + SPARE_LAUNCHES;
  double saving = chosen.cost - cheapest.cost;
  if (saving > DECISIVE_SAVING * traffic.seconds || (saving > 0 && traffic.launches <= allowed))
    return g_array_ref(cheapest.nodes);
  for (int i = 0;
       i < PENALTY_TRIALS && chosen.cost - cheapest.cost > SLIGHT_SAVING * traffic.seconds; i++) {
    double middle = low + (high - low) / 3;
    g_auto(Candidate) plan = find_plan(descent, graph, model, (LaunchPenalty){middle});
    bool is_allowed = plan.traffic.launches <= allowed;
    *(is_allowed ? &high : &low) = middle;
    if (is_allowed && plan.cost < chosen.cost) {
      candidate_clear(&chosen);
      chosen = (Candidate){g_array_ref(plan.nodes), plan.cost};
    }
  }
  return g_array_ref(chosen.nodes);
}

static void search_at_memory_price(Graph *graph, const CostModel *model) {
  int count = (int)graph->nodes->len;
  g_autofree int *images = g_new0(int, count + 1);
  g_autoptr(Graph) merged = count >= MERGED_FROM_NODES && !model->options->strict
                                ? merge_alike_nodes(graph, images)
                                : NULL;
  g_autoptr(GArray) decided = trade_launches(merged ? merged : graph, model);
  for (int node = 0; node < count; node++)
    node_at(graph, node)->layouts =
        g_array_index(decided, Node, merged ? images[node] : node).layouts;
}

static bool is_far_above(const CostModel *model, double peak, double least) {
  return peak - least > SPARE_MEMORY_SHARE * MAX((double)model->keep_budget, least);
}

// Whether the new candidate holds so little excess that no higher price is worth a try.
static bool add_candidate(GArray *candidates, Graph *graph, const CostModel *model) {
  search_at_memory_price(graph, model);
  Footprint held = estimate_footprint(graph, model);
  Candidate candidate = {g_array_copy(graph->nodes), 0, model->excess_price,
                         held.share + held.excess};
  g_array_append_val(candidates, candidate);
  return !is_far_above(model, candidate.peak_bytes, held.share);
}

// Without a memory limit, the fastest plan stands unless it holds much excess (see footprint.h).
// Then the price on excess rises, and the first plan wins whose peak is near the lowest.
static void trade_memory(Graph *graph, CostModel *model) {
  g_autoptr(GArray) candidates = NEW_ARRAY(Candidate);
  g_array_set_clear_func(candidates, candidate_clear);
  if (add_candidate(candidates, graph, model))
    return;
  price_loop_entries(graph);
  unsigned all_axes = (1U << graph->program->mesh.count) - 1;
  double byte_seconds = transfer_seconds(&model->machine, all_axes, 1 << 30) / (1 << 30);
  // At the highest price, sending a value in every trip of every loop costs less than holding it.
  double highest = FIRST_EXCESS_PRICE, least = G_MAXDOUBLE;
  FOR_EACH_ITEM(Node, node, graph->nodes) {
    highest = MAX(highest, FIRST_EXCESS_PRICE * node->repeats);
  }
  for (double price = FIRST_EXCESS_PRICE;; price = MIN(price * PRICE_STEP, highest)) {
    model->excess_price = price * byte_seconds;
    if (add_candidate(candidates, graph, model) || price == highest)
      break;
  }
  FOR_EACH_ITEM(Candidate, candidate, candidates) {
    least = MIN(least, candidate->peak_bytes);
  }
  const Candidate *chosen = (const Candidate *)candidates->data;
  while (is_far_above(model, chosen->peak_bytes, least))
    chosen++;
  model->excess_price = chosen->excess_price;
  memcpy(graph->nodes->data, chosen->nodes->data, graph->nodes->len * sizeof(Node));
}

void search_layouts(Graph *graph, CostModel *model) {
  mark_blocking_edges(graph);
  if (model->options->memory_limit) {
    price_memory(graph, model->peak_price);
    search_at_memory_price(graph, model);
  } else {
    trade_memory(graph, model);
  }
}
