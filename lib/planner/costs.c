#include "lib/planner/costs.h"

#include "lib/sharding/layouts.h"
#include "lib/sharding/reshard.h"

// Touching memory only breaks ties: splitting cheap ops is not worth a collective of its own.
static const double byte_cost = 1e-13;
static const double conflict_cost = 1e5, impossible_cost = 1e9;

// Of layouts that cost the same, the plainest wins: nothing pending, and major dimensions cut.
static double awkwardness(const Layout *layout) {
  double total = layout->pending.count;
  for (int dim = 0; dim < layout->rank; dim++)
    total += dim_is_whole(layout->dims[dim]) ? 0 : 0.01 * (dim + 2 * layout->dims[dim]->count);
  return total;
}

static double statistic_cost(const CostModel *model, const Rule *rule,
                             const Assignment *assignment) {
  Program *program = model->program;
  AxisList axes = statistic_axes(&program->mesh, rule, assignment);
  if (!axes.count)
    return 0;
  Place place = typical_place(program);
  double bytes = (double)rule->statistic_bytes;
  SlotRange slots = tensor_slots(rule, rule->statistic_tensor);
  for (const Slot *slot = slots.begin; slot < slots.end; slot++) {
    bool is_factor = slot->factor != WHOLE;
    if (is_factor && rule->factors[slot->factor].flags & FACTOR_STATISTIC)
      continue;
    const DimSharding *cut = is_factor ? assignment->shardings[slot->factor] : NULL;
    bytes *= (double)(cut ? dim_local_size(cut, place) : size_evaluate(slot->size, place.symbols));
  }
  return transfer_seconds(&model->machine, mesh_axes_of(&program->mesh, &axes),
                          all_reduce_bytes(bytes, axes_ranks(&axes)));
}

Cost node_cost(const CostModel *model, const Role *role, const Placement *placement,
               unsigned active_axes, const Layout *const *layouts) {
  Program *program = model->program;
  const Rule *rule = role->rule;
  Assignment assignment;
  double cost = 0, statistics = 0;
  // Arithmetic is repeated only on axes that should share it. No plan sends data just to spread
  // work that the annotations leave whole.
  if (rule->flops > 0 &&
      placement_assignment(program, rule, placement, active_axes & role->wanted_axes, &assignment))
    cost += arithmetic_seconds(&model->machine,
                               assignment_flops(rule, &assignment, typical_place(program)) *
                                   (1 - rule->skipped_share));
  if (rule->statistic_bytes &&
      placement_assignment(program, rule, placement, active_axes, &assignment))
    statistics = statistic_cost(model, rule, &assignment);
  for (int tensor = 0; tensor < rule->operands + rule->results; tensor++) {
    double price = byte_cost + (tensor >= rule->operands ? role->memory_price : 0);
    cost +=
        price * typical_bytes(program, layouts[tensor]) + byte_cost * awkwardness(layouts[tensor]);
  }
  return (Cost){cost + statistics, statistics > 0};
}

Cost edge_cost(const CostModel *model, const Layout *from, const Layout *to, bool is_strict) {
  if (from == to)
    return (Cost){0};
  if (!route_exists(from, to))
    return (Cost){impossible_cost};
  Route route = find_route(model->program, &model->machine, from, to);
  double bytes = typical_bytes(model->program, to), cost = route_seconds(&model->machine, &route);
  // Such as the weights of all layers, gathered before the loop over them.
  if (bytes > (double)model->keep_budget && bytes > typical_bytes(model->program, from))
    cost *= 4;
  cost += 3 * byte_cost * (bytes + 1) * route.count;
  return (Cost){cost + (is_strict && route.exchanges ? conflict_cost : 0),
                route.count - count_steps(&route, OP_LOCAL_SLICE),
                (int16_t)count_steps(&route, OP_ALL_REDUCE),
                (int16_t)count_steps(&route, OP_REDUCE_SCATTER)};
}
