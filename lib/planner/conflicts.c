// --strict refuses to reshard an operand that its op could take as it is, were it not for another
// operand or user.
#include "lib/planner/planner.h"
#include "lib/sharding/layouts.h"

static const Layout *arriving_layout(const Graph *graph, Op op, int index) {
  return layout_finished(graph->program,
                         end_layout(graph, def_of(graph, operand(op, index))->source));
}

// The layout in which the op would take its `second` operand, judging by that and the `first`
// alone. The first wins a conflict, and may be the same. The rule is reduced to these two
// operands.
static const Layout *layout_following(const Graph *graph, Op op, const Rule *rule, int first,
                                      int second) {
  int tensors = 2 + rule->results;
  g_autoptr(GArray) slots = NEW_ARRAY(Slot);
  g_autofree const Layout **wholes = g_new(const Layout *, tensors);
  for (int i = 0; i < tensors; i++) {
    int tensor = i == 0 ? first : i == 1 ? second : rule->operands + i - 2;
    wholes[i] = rule->wholes[tensor];
    SlotRange own = tensor_slots(rule, tensor);
    for (const Slot *slot = own.begin; slot < own.end; slot++)
      g_array_append_vals(slots, &(Slot){slot->size, i, slot->dim, slot->factor}, 1);
  }
  Rule pair = *rule;
  pair.operands = 2;
  pair.slot_count = (int)slots->len;
  pair.slots = (const Slot *)slots->data;
  pair.wholes = wholes;
  pair.window_count = 0;

  g_autofree const Layout **layouts = g_new(const Layout *, tensors);
  layouts[0] = arriving_layout(graph, op, first);
  layouts[1] = arriving_layout(graph, op, second);
  follow_operands(graph->program, &pair, layouts);
  return layouts[1];
}

// The first dimension in which `from` is sharded in a way that `to` is not, or -1.
static int dimension_to_exchange(Program *program, const Layout *from, const Layout *to) {
  for (int dim = 0; dim < from->rank; dim++) {
    Layout ends[2] = {{from->type, 1, .dims = {from->dims[dim]}},
                      {from->type, 1, .dims = {to->dims[dim]}}};
    if (!reshard_step_is_valid(program, OP_LOCAL_SLICE, &ends[0], &ends[1]))
      return dim;
  }
  return -1;
}

static bool check_operand(const Graph *graph, const OperandUse *use) {
  Program *program = graph->program;
  Op op = use->user;
  int index = use->operand;
  const Node *node = node_at(graph, use->end.node);
  const Rule *rule = node->kind == NODE_OP ? node->signature.rule : NULL;
  const Layout *arriving = arriving_layout(graph, op, index);
  if (rule && layout_following(graph, op, rule, index, index) != arriving)
    return true;
  for (int other = 0; rule && other < rule->operands; other++) {
    int first = MIN(index, other), second = MAX(index, other);
    const Layout *loser = arriving_layout(graph, op, second);
    int dim =
        dimension_to_exchange(program, loser, layout_following(graph, op, rule, first, second));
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
  FOR_EACH_ITEM(Def, def, graph->defs) {
    FOR_EACH_DEF_USE(use, graph, def) {
      const Layout *from = end_layout(graph, def->source), *to = end_layout(graph, use->end);
      if (!is_annotated(node_at(graph, use->end.node)) &&
          find_route(graph->program, &model->machine, from, to).exchanges &&
          !g_hash_table_contains(reported, use->user.ptr) && !check_operand(graph, use))
        g_hash_table_add(reported, use->user.ptr);
    }
  }
  return g_hash_table_size(reported) == 0;
}
