// Gives every value a sharding. Annotations are constraints; all else is chosen so that the whole
// program costs least. See docs/architecture.md for how.
#include "lib/planner/apply.h"
#include "lib/planner/classes.h"
#include "lib/planner/conflicts.h"
#include "lib/planner/lean.h"
#include "lib/planner/pressure.h"
#include "lib/planner/search.h"
#include "lib/transforms/expand.h"
#include "passes/passes.h"

bool propagate(Program *program, const Options *options) {
  if (options->memory_limit && !options->memory_price)
    return propagate_within_limit(program, options);
  CostModel model = {program, .keep_budget = keep_budget(options)};
  if (!machine_init(&model.machine, program, options))
    return false;
  expand_ops(program);
  g_autoptr(Graph) graph = graph_build(program, !options->strict);
  if (!graph)
    return false;
  describe_classes(graph);
  if (options->memory_limit) {
    price_memory(graph, options->memory_price);
    FOR_EACH_ITEM(Node, node, graph->nodes) {
      node->role.wanted_axes = UINT32_MAX;
    }
  }
  if (options->memory_limit)
    search_layouts(graph, &model, options->strict);
  else
    search_lean_layouts(graph, &model, options->strict);
  return (!options->strict || check_no_conflicts(graph, &model)) && apply_layouts(graph, &model);
}
