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

// On the slowest link.
static double byte_seconds(const CostModel *model) {
  unsigned all_axes = (1U << model->program->mesh.count) - 1;
  return transfer_seconds(&model->machine, all_axes, 1 << 30) / (1 << 30);
}

// The search for the best trade between a plan's cost and its launches.
typedef struct {
  Graph *graph;
  const CostModel *model;
  Descent *descent;
  double allowed_launches, extra_launch_seconds; // each launch beyond those allowed costs this
  Candidate chosen;
} LaunchTrade;

// The plan that the descent has just left in the graph.
static Candidate found_plan(const LaunchTrade *t, double cost) {
  return (Candidate){g_array_copy(t->graph->nodes), cost,
                     .traffic = estimate_traffic(t->graph, t->model)};
}

static Candidate find_plan(const LaunchTrade *t, LaunchPenalty penalty) {
  return found_plan(t, descend(t->descent, penalty));
}

static double cost_with_launches(const LaunchTrade *t, const Candidate *plan) {
  return plan->cost +
         t->extra_launch_seconds * MAX(0, plan->traffic.launches - t->allowed_launches);
}

static void choose_if_better(LaunchTrade *t, const Candidate *plan) {
  if (cost_with_launches(t, plan) >= cost_with_launches(t, &t->chosen))
    return;
  candidate_clear(&t->chosen);
  t->chosen = *plan;
  g_array_ref(plan->nodes);
}

// Bisects for the lowest penalty whose plan takes no more launches than are allowed.
static void try_penalties(LaunchTrade *t, const Candidate *cheapest, double high) {
  double low = 0, slight = SLIGHT_SAVING * cheapest->traffic.seconds;
  for (int i = 0; i < PENALTY_TRIALS && low < t->extra_launch_seconds &&
                  cost_with_launches(t, &t->chosen) - cheapest->cost > slight;
       i++) {
    double middle = MIN(low + (high - low) / 3, t->extra_launch_seconds);
    g_auto(Candidate) plan = find_plan(t, (LaunchPenalty){middle});
    *(plan.traffic.launches <= t->allowed_launches ? &high : &low) = middle;
    choose_if_better(t, &plan);
  }
}

// This starts from the baseline. The all-to-alls of a cheaper plan would each have to be undone
// before a part of an axis could move.
static void try_split_axes(LaunchTrade *t, const GArray *baseline, double high) {
  LaunchPenalty penalty = {MIN(high, t->extra_launch_seconds)};
  double cost = split_axes(t->descent, (const Node *)baseline->data, penalty);
  g_auto(Candidate) plan = found_plan(t, cost);
  choose_if_better(t, &plan);
}

// Returns the nodes of the cheapest plan, where launches beyond the baseline's cost extra. The
// descent does not see that a blocking collective ends a fused kernel and makes all ranks wait.
static GArray *trade_launches(Graph *graph, const CostModel *model) {
  g_autoptr(Descent) descent = descent_create(graph, model);
  LaunchTrade t = {graph, model, descent};
  g_auto(Candidate) cheapest = find_plan(&t, (LaunchPenalty){0});
  Traffic traffic = cheapest.traffic;
  if (traffic.launches <= 1 + SPARE_LAUNCHES)
    return g_array_ref(cheapest.nodes);
  double high = BASELINE_LAUNCH_PENALTY * traffic.seconds / traffic.launches;
  t.chosen = find_plan(&t, (LaunchPenalty){high, true});
  g_autoptr(GArray) baseline = g_array_ref(t.chosen.nodes);
  t.allowed_launches = t.chosen.traffic.baseline_launches + SPARE_LAUNCHES;
  t.extra_launch_seconds = model->machine.extra_launch_bytes * byte_seconds(model);
  if (t.chosen.cost - cheapest.cost > DECISIVE_SAVING * traffic.seconds)
    t.allowed_launches = MAX(t.allowed_launches, traffic.launches);
  choose_if_better(&t, &cheapest);
  try_penalties(&t, &cheapest, high);
  // A split takes more launches, so it is tried only if a saving could pay for one.
  if (t.extra_launch_seconds < t.chosen.traffic.seconds)
    try_split_axes(&t, baseline, high);
  return t.chosen.nodes;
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

// Whether the plan's size sets what it may hold, and not a keep budget.
static bool is_memory_scarce(const CostModel *model) {
  return model->machine.memory_bytes > 0 && !model->options->keep_budget;
}

static bool is_far_above(const CostModel *model, double peak, double least) {
  double smallest_base = is_memory_scarce(model) ? 0 : (double)model->keep_budget;
  return peak - least > SPARE_MEMORY_SHARE * MAX(smallest_base, least);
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

// Gathering a weight again saves memory that nothing needs while the device is half empty.
static void widen_keep_budget(CostModel *model, double peak_bytes) {
  double memory = model->machine.memory_bytes;
  double spare = MIN(FREELY_USED_SHARE * memory - peak_bytes, memory / KEEP_DIVISOR);
  if (is_memory_scarce(model))
    model->keep_budget = MAX(model->keep_budget, (int64_t)spare);
}

// Without a memory limit, the fastest plan stands unless it holds much excess (see footprint.h).
// Then the price on excess rises, and the first plan wins whose peak is near the lowest.
static void trade_memory(Graph *graph, CostModel *model) {
  g_autoptr(GArray) candidates = NEW_ARRAY(Candidate);
  g_array_set_clear_func(candidates, candidate_clear);
  if (add_candidate(candidates, graph, model)) {
    widen_keep_budget(model, g_array_index(candidates, Candidate, 0).peak_bytes);
    return;
  }
  price_loop_entries(graph);
  // At the highest price, sending a value in every trip of every loop costs less than holding it.
  double highest = FIRST_EXCESS_PRICE, least = G_MAXDOUBLE;
  FOR_EACH_ITEM(Node, node, graph->nodes) {
    highest = MAX(highest, FIRST_EXCESS_PRICE * node->repeats);
  }
  for (double price = FIRST_EXCESS_PRICE;; price = MIN(price * PRICE_STEP, highest)) {
    model->excess_price = price * byte_seconds(model);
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
