// Sequential tree-reweighted message passing (TRW-S). A message tells a node what each of its
// labels would cost the graph beyond one edge. Sweeps run through the nodes forth and back, and
// each forward sweep reads off a labelling.
#include "lib/planner/pbqp_graph.h"

#include <math.h>

enum { MAX_SWEEPS = 60, PATIENCE = 8 };

typedef struct {
  const Pbqp *problem;
  double **inbox; // per arc: the message to its own node
  double *belief, *share;
} Messages;

static void send(const Messages *m, int node, int index, double fraction) {
  const Arc *arc = arc_at(m->problem, index);
  int labels = m->problem->variables[node].labels;
  int others = m->problem->variables[arc->other].labels;
  double *restrict out = m->inbox[index ^ 1], lowest = INFINITY;
  for (int own = 0; own < labels; own++)
    m->share[own] = fraction * m->belief[own] - m->inbox[index][own];
  for (int other = 0; other < others; other++) {
    double least = INFINITY;
    for (int own = 0; own < labels; own++)
      least = MIN(least, m->share[own] + arc_cost(arc, own, other));
    out[other] = least;
    lowest = MIN(lowest, least);
  }
  for (int other = 0; other < others; other++)
    out[other] -= lowest;
}

static void visit(const Messages *m, int node, bool is_forward) {
  const Pbqp *problem = m->problem;
  const Variable *variable = &problem->variables[node];
  int later = 0;
  memcpy(m->belief, variable->costs, variable->labels * sizeof(double));
  FOR_EACH_ARC(arc, problem, node) {
    later += arc_at(problem, arc)->other > node;
    for (int own = 0; own < variable->labels; own++)
      m->belief[own] += m->inbox[arc][own];
  }
  double fraction = 1.0 / MAX(later, variable->degree - later);
  FOR_EACH_ARC(arc, problem, node) {
    if ((arc_at(problem, arc)->other > node) == is_forward)
      send(m, node, arc, fraction);
  }
}

// The best label, given the labels of earlier nodes and the messages of later ones.
static int read_label(const Messages *m, int node, const int *labels) {
  const Variable *variable = &m->problem->variables[node];
  memcpy(m->belief, variable->costs, variable->labels * sizeof(double));
  FOR_EACH_ARC(index, m->problem, node) {
    const Arc *arc = arc_at(m->problem, index);
    for (int own = 0; own < variable->labels; own++)
      m->belief[own] +=
          arc->other < node ? arc_cost(arc, own, labels[arc->other]) : m->inbox[index][own];
  }
  return cheapest_label(m->belief, variable->labels);
}

void pbqp_pass_messages(const Pbqp *problem, int *labels) {
  size_t total = 0, widest = 0;
  for (int node = 0; node < problem->count; node++) {
    const Variable *variable = &problem->variables[node];
    total += (size_t)variable->labels * variable->degree;
    widest = MAX(widest, (size_t)variable->labels);
  }
  g_autofree double *storage = g_new0(double, total + 2 * widest);
  g_autofree double **inbox = g_new0(double *, problem->arcs->len);
  g_autofree int *trial = g_new0(int, problem->count);
  Messages m = {problem, inbox, storage + total, storage + total + widest};
  double *next = storage;
  for (int node = 0; node < problem->count; node++) {
    FOR_EACH_ARC(arc, problem, node) {
      inbox[arc] = next;
      next += problem->variables[node].labels;
    }
  }

  double least = pbqp_cost(problem, labels), least_read = INFINITY;
  for (int sweep = 0, idle = 0; sweep < MAX_SWEEPS && idle < PATIENCE; sweep++) {
    for (int node = problem->count - 1; node >= 0; node--)
      visit(&m, node, false);
    for (int node = 0; node < problem->count; node++) {
      trial[node] = read_label(&m, node, trial);
      visit(&m, node, true);
    }
    double cost = pbqp_cost(problem, trial);
    idle = cost < least_read * (1 - 1e-6) ? 0 : idle + 1;
    least_read = MIN(least_read, cost);
    if (cost < least * (1 - 1e-14)) {
      least = cost;
      memcpy(labels, trial, problem->count * sizeof(int));
    }
  }
}
