#include "lib/planner/conflicts.h"

#include "lib/sharding/cuts.h"
#include "lib/sharding/reshard.h"

static const Layout *arriving_layout(const Graph *graph, Op op, int index) {
  return layout_finished(graph->program,
                         end_layout(graph, flow_of(graph, operand(op, index))->source));
}

// The op's layouts when only two operands, which may be the same, have a say. The first prevails.
static const Layout **layouts_following(const Graph *graph, Op op, const Rule *rule, int first,
                                        int second) {
  int tensors = rule->operands + rule->results;
  const Layout **layouts = g_memdup2((const void *)rule->wholes, tensors * sizeof(const Layout *));
  layouts[second] = arriving_layout(graph, op, second);
  layouts[first] = arriving_layout(graph, op, first);
  follow_operands(graph->program, rule, layouts);
  return layouts;
}

// The first dimension in which `from` is cut in a way that `to` is not, or -1.
static int dimension_to_exchange(Program *program, const Layout *from, const Layout *to) {
  for (int dim = 0; dim < from->rank; dim++) {
    Layout ends[2] = {{from->type, 1, .dims = {from->dims[dim]}},
                      {from->type, 1, .dims = {to->dims[dim]}}};
    if (!hop_is_valid(program, OP_LOCAL_SLICE, &ends[0], &ends[1]))
      return dim;
  }
  return -1;
}

static bool check_operand(const Graph *graph, Op op, int index) {
  Program *program = graph->program;
  const Rule *rule = op_rule(program, op);
  const Layout *arriving = arriving_layout(graph, op, index);
  if (rule) {
    g_autofree const Layout **alone = layouts_following(graph, op, rule, index, index);
    if (alone[index] != arriving)
      return true;
  }
  for (int other = 0; rule && other < rule->operands; other++) {
    int first = MIN(index, other), second = MAX(index, other);
    g_autofree const Layout **both = layouts_following(graph, op, rule, first, second);
    const Layout *loser = arriving_layout(graph, op, second);
    int dim = dimension_to_exchange(program, loser, both[second]);
    if (dim >= 0 && first != second)
      return op_error(op,
                      "operand %d <%s> and operand %d <%s> conflict in dimension %d of the latter, "
                      "and --strict forbids resharding",
                      first, layout_text(program, arriving_layout(graph, op, first)), second,
                      layout_text(program, loser), dim);
  }
  return op_error(op,
                  "operand %d <%s> conflicts with how the op's result is used, and --strict "
                  "forbids resharding",
                  index, layout_text(program, arriving));
}

bool check_no_conflicts(const Graph *graph, const CostModel *model) {
  g_autoptr(GHashTable) reported = g_hash_table_new(NULL, NULL);
  FOR_EACH_ITEM(Flow, flow, graph->flows) {
    FOR_EACH_FLOW_USE(use, graph, flow) {
      const Layout *from = end_layout(graph, flow->source), *to = end_layout(graph, use->end);
      if (!is_annotated(node_at(graph, use->end.node)) && route_exists(from, to) &&
          find_route(graph->program, &model->machine, from, to).exchanges &&
          !g_hash_table_contains(reported, use->user.ptr) &&
          !check_operand(graph, use->user, use->operand))
        g_hash_table_add(reported, use->user.ptr);
    }
  }
  return g_hash_table_size(reported) == 0;
}
