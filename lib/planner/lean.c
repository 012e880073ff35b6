#include "lib/planner/lean.h"

#include "lib/planner/footprint.h"
#include "lib/planner/search.h"

// How much more than the leanest plan another may hold, as a share of that plan's peak or of the
// keep budget, whichever is larger.
static const double spare_share = 0.25;
// Prices count in the time that sending a byte takes. A value is commonly sent twice more if it is
// not held: once for the backward pass, and once for recomputation.
static const double first_price = 4, price_step = 16;

typedef struct {
  double price, peak;
  GArray *nodes;
} Candidate;

static void candidate_clear(void *candidate) {
  g_array_unref(((Candidate *)candidate)->nodes);
}

static bool is_far_above(const CostModel *model, double peak, double least) {
  return peak - least > spare_share * MAX((double)model->keep_budget, least);
}

static double slowest_byte_seconds(const CostModel *model) {
  unsigned all_axes = (1U << model->program->mesh.count) - 1;
  return transfer_seconds(&model->machine, all_axes, 1 << 30) / (1 << 30);
}

static double most_repeats(const Graph *graph) {
  double most = 1;
  FOR_EACH_ITEM(Node, node, graph->nodes) {
    most = MAX(most, node->repeats);
  }
  return most;
}

// Whether the new candidate is so lean that no higher price is worth a try.
static bool add_candidate(GArray *candidates, Graph *graph, const CostModel *model,
                          bool is_strict) {
  search_layouts(graph, model, is_strict);
  Footprint footprint = estimate_footprint(graph, model);
  Candidate candidate = {model->excess_price, footprint.share + footprint.excess,
                         g_array_copy(graph->nodes)};
  g_array_append_val(candidates, candidate);
  return !is_far_above(model, candidate.peak, footprint.share);
}

void search_lean_layouts(Graph *graph, CostModel *model, bool is_strict) {
  g_autoptr(GArray) candidates = g_array_new(false, false, sizeof(Candidate));
  g_array_set_clear_func(candidates, candidate_clear);
  if (add_candidate(candidates, graph, model, is_strict))
    return;
  price_loop_entries(graph);
  // At the highest price, sending a value in every trip of every loop costs less than holding it.
  double highest = first_price * most_repeats(graph);
  for (double price = first_price;; price = MIN(price * price_step, highest)) {
    model->excess_price = price * slowest_byte_seconds(model);
    if (add_candidate(candidates, graph, model, is_strict) || price == highest)
      break;
  }
  double least = G_MAXDOUBLE;
  FOR_EACH_ITEM(Candidate, candidate, candidates) {
    least = MIN(least, candidate->peak);
  }
  const Candidate *chosen = (const Candidate *)candidates->data;
  while (is_far_above(model, chosen->peak, least))
    chosen++;
  model->excess_price = chosen->price;
  memcpy(graph->nodes->data, chosen->nodes->data, graph->nodes->len * sizeof(Node));
}
