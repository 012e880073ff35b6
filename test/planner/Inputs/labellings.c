// Dense random problems, against trying every labelling.
#include "comparisons.h"
#include "lib/planner/pbqp.h"

#include <math.h>

enum { NODES = 7, LABELS = 4, EDGES = 16 };

typedef struct {
  int labels[NODES], ends[EDGES][2];
  double node_costs[NODES][LABELS], edge_costs[EDGES][LABELS * LABELS];
} Problem;

static double cost_of(const Problem *p, const int *labels) {
  double cost = 0;
  for (int node = 0; node < NODES; node++)
    cost += p->node_costs[node][labels[node]];
  for (int edge = 0; edge < EDGES; edge++) {
    const int *ends = p->ends[edge];
    cost += p->edge_costs[edge][labels[ends[0]] * p->labels[ends[1]] + labels[ends[1]]];
  }
  return cost;
}

static double least_from(const Problem *p, int *labels, int node) {
  if (node == NODES)
    return cost_of(p, labels);
  double least = INFINITY;
  for (labels[node] = 0; labels[node] < p->labels[node]; labels[node]++)
    least = fmin(least, least_from(p, labels, node + 1));
  return least;
}

Costs compare_labellings(GRand *random) {
  Problem p;
  g_autoptr(Pbqp) pbqp = pbqp_create(NODES);
  for (int node = 0; node < NODES; node++) {
    p.labels[node] = g_rand_int_range(random, node ? 2 : 1, LABELS + 1);
    for (int label = 0; label < LABELS; label++)
      p.node_costs[node][label] = g_rand_double(random);
    pbqp_set_node(pbqp, node, p.labels[node], p.node_costs[node], 1);
  }
  for (int edge = 0; edge < EDGES; edge++) { // loops and parallel edges among them
    for (int side = 0; side < 2; side++)
      p.ends[edge][side] = g_rand_int_range(random, 0, NODES);
    for (int i = 0; i < LABELS * LABELS; i++)
      p.edge_costs[edge][i] = g_rand_double(random);
    pbqp_add_edge(pbqp, p.ends[edge][0], p.ends[edge][1], p.edge_costs[edge], 1);
  }
  int labels[NODES] = {0};
  double claimed = pbqp_solve(pbqp, labels), found = cost_of(&p, labels);
  g_assert_cmpfloat_with_epsilon(claimed, found, 1e-9);
  return (Costs){found, least_from(&p, labels, 0)};
}
