#include "lib/planner/pressure.h"

// Sharding may move the peak, so values that live elsewhere pay a part.
static const double off_peak_share = 0.1;

static int last_position(const Graph *graph, const Flow *flow) {
  return flow->last_use == NO_INDEX ? flow->position : use_at(graph, flow->last_use)->position;
}

static int peak_position(const Graph *graph) {
  g_autofree double *changes = g_new0(double, graph->positions + 2);
  FOR_EACH_ITEM(Flow, flow, graph->flows) {
    const Layout *whole = node_at(graph, flow->source.node)->role.rule->wholes[flow->source.tensor];
    double bytes = (double)layout_local_bytes(whole, largest_place(graph->program));
    if (defining_op(flow->value).ptr) {
      changes[flow->position] += bytes;
      changes[last_position(graph, flow) + 1] -= bytes;
    }
  }
  int peak = 0;
  double alive = 0, most = 0;
  for (int position = 0; position <= graph->positions; position++) {
    alive += changes[position];
    peak = alive > most ? position : peak;
    most = MAX(most, alive);
  }
  return peak;
}

static void charge(Graph *graph, int index, double price) {
  Node *node = node_at(graph, index);
  node->role.memory_price = MAX(node->role.memory_price, price / node->repeats);
}

void price_memory(Graph *graph, double price) {
  int peak = peak_position(graph);
  FOR_EACH_ITEM(Flow, flow, graph->flows) {
    bool is_argument = !defining_op(flow->value).ptr;
    bool spans_peak = flow->position <= peak && peak <= last_position(graph, flow);
    charge(graph, flow->source.node, is_argument || spans_peak ? price : price * off_peak_share);
    // An argument's copy is made again rather than kept.
    if (flow->copy != NO_INDEX && spans_peak && !is_argument)
      charge(graph, flow->copy, price);
  }
}
