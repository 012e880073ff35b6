#include "lib/planner/costs.h"

#include "lib/sharding/halos.h"
#include "lib/sharding/layouts.h"

// Of layouts that cost the same, the simplest wins: nothing pending, and major dimensions sharded.
static double complexity(const Layout *layout) {
  double total = layout->pending.count;
  for (int dim = 0; dim < layout->rank; dim++)
    total += dim_is_whole(layout->dims[dim])
                 ? 0
                 : MINOR_DIM_BYTES * (dim + 2 * layout->dims[dim]->count);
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
  bool are_gathered = false;
  SlotRange slots = tensor_slots(rule, rule->statistic_tensor);
  for (const Slot *slot = slots.begin; slot < slots.end; slot++) {
    bool is_factor = slot->factor != WHOLE;
    if (is_factor && rule->factors[slot->factor].flags & FACTOR_STATISTIC) {
      are_gathered |= rule->factors[slot->factor].flags & FACTOR_CONTIGUOUS;
      continue;
    }
    const DimSharding *sharding = is_factor ? assignment->shardings[slot->factor] : NULL;
    bytes *= (double)(sharding ? dim_local_size(sharding, place)
                               : size_evaluate(slot->size, place.symbols));
  }
  int ranks = axes_ranks(&axes);
  return transfer_seconds(&model->machine, mesh_axes_of(&program->mesh, &axes),
                          are_gathered ? bytes * (ranks - 1) : all_reduce_bytes(bytes, ranks));
}

// One exchange for each sharded factor whose windows lack something. XLA and PyTorch send a rank's
// pieces one after another.
static Cost halo_cost(const CostModel *model, const Rule *rule, const Assignment *assignment,
                      const Layout *const *layouts) {
  Program *program = model->program;
  Cost cost = {0};
  for (int factor = 0; factor < rule->factor_count; factor++) {
    if (!(rule->factors[factor].flags & FACTOR_WINDOWED) || !assignment->shardings[factor])
      continue;
    HaloLoad load = halo_load(program, rule, assignment, layouts, factor);
    unsigned axes = mesh_axes_of(&program->mesh, &assignment->shardings[factor]->parts[0].axes);
    int launches = model->machine.permute_rounds ? load.pieces : load.pieces > 0;
    double latency = transfer_seconds(&model->machine, axes, 0);
    if (launches)
      cost.seconds += transfer_seconds(&model->machine, axes, load.bytes) +
                      (launches - 1) * latency - (1 - HALO_LATENCY_SHARE) * latency;
    cost.launches += launches;
  }
  return cost;
}

// The all-to-all that takes rows to their destinations, if those are equally popular. A rank also
// holds room for the rows of all its senders.
static double travel_cost(const CostModel *model, const Signature *signature,
                          const Assignment *assignment) {
  const Rule *rule = signature->rule;
  AxisList axes = travel_axes(rule, assignment);
  if (!axes.count)
    return 0;
  const DimSharding *rows = assignment->shardings[flagged_factor(rule, FACTOR_TRAVELS)];
  double bytes = (double)(rule->travel_bytes * dim_local_size(rows, typical_place(model->program)));
  int ranks = axes_ranks(&axes);
  return transfer_seconds(&model->machine, mesh_axes_of(&model->program->mesh, &axes),
                          bytes * (ranks - 1) / ranks) +
         signature->memory_price * bytes * ranks;
}

// Only the axes that annotations put on this op's dimensions lower its arithmetic. So no plan sends
// data just to spread work that the annotations leave replicated. A pipeline's axes count only on
// its stages, so no plan gathers all stages' weights to share out a microbatch instead.
static unsigned spreading_axes(const Mesh *mesh, const Signature *signature,
                               const Strategy *strategy) {
  unsigned axes = signature->wanted_axes;
  FOR_EACH_PLACEMENT(placed, strategy) {
    if (signature->stage_axes && placed->target != (int)signature->stage_factor)
      axes &= ~(signature->stage_axes & 1U << mesh_axis_of(mesh, placed->axis));
  }
  return axes;
}

// Whether the op moves a tensor along a dimension whose size stays about the same.
static bool shifts(const Program *program, const Rule *rule) {
  EACH_WINDOW (slot, rule) {
    if (!rule->only_moves || slot->tensor >= rule->operands || slot->factor == WHOLE ||
        rule->factors[slot->factor].flags & FACTOR_UNSHARDED)
      continue;
    int64_t from = size_max(program, dim_size(rule->wholes[slot->tensor]->dims[slot->dim])),
            to = size_max(program, rule->factors[slot->factor].size);
    if (4 * ABS(from - to) < MAX(from, to))
      return true;
  }
  return false;
}

// As with arithmetic, only the axes that annotations put on the op's dimensions lower this.
static double shift_cost(const CostModel *model, const Signature *signature,
                         const Strategy *strategy, unsigned active_axes, const Layout *result) {
  const Mesh *mesh = &model->program->mesh;
  double bytes = typical_bytes(model->program, result);
  FOR_EACH_PLACEMENT(placed, strategy) {
    if (placed->target < MAX_FACTORS &&
        (active_axes & ~signature->wanted_axes) >> mesh_axis_of(mesh, placed->axis) & 1)
      bytes *= placed->axis.size;
  }
  return SHIFTED_BYTE_PRICE * bytes * PLANNED_TOUCHES_PER_BYTE /
         model->machine.memory_bytes_per_second;
}

Cost node_cost(const CostModel *model, const Signature *signature, const Strategy *strategy,
               unsigned active_axes, const Layout *const *layouts) {
  Program *program = model->program;
  const Rule *rule = signature->rule;
  Assignment assignment;
  double cost = 0, statistics = 0, travel = 0, touch = 1 / model->machine.memory_bytes_per_second;
  if (rule->flops > 0 &&
      strategy_assignment(program, rule, strategy,
                          active_axes & spreading_axes(&program->mesh, signature, strategy),
                          &assignment))
    cost += arithmetic_seconds(&model->machine,
                               assignment_flops(rule, &assignment, typical_place(program)) *
                                   (1 - rule->skipped_share));
  if (rule->statistic_bytes &&
      strategy_assignment(program, rule, strategy, active_axes, &assignment))
    statistics = statistic_cost(model, rule, &assignment);
  if (rule->travel_bytes && strategy_assignment(program, rule, strategy, active_axes, &assignment))
    travel = travel_cost(model, signature, &assignment);
  for (int tensor = 0; tensor < rule->operands + rule->results; tensor++) {
    double price = touch + (tensor >= rule->operands ? signature->memory_price : 0);
    cost += price * typical_bytes(program, layouts[tensor]) + touch * complexity(layouts[tensor]);
  }
  if (signature->holds_experts) // each rank's bytes count as if they were sent once
    cost += transfer_seconds(&model->machine,
                             signature->wanted_axes & ((1U << program->mesh.count) - 1),
                             typical_bytes(program, layouts[0]));
  if (shifts(program, rule))
    cost += shift_cost(model, signature, strategy, active_axes, layouts[rule->operands]);
  Cost halos = {0};
  if (rule->window_count && strategy_assignment(program, rule, strategy, active_axes, &assignment))
    halos = halo_cost(model, rule, &assignment, layouts);
  return (Cost){cost + statistics + halos.seconds + travel,
                (travel > 0) + (statistics > 0) + halos.launches};
}

Cost edge_cost(const CostModel *model, const Layout *from, const Layout *to, bool is_strict) {
  if (from == to)
    return (Cost){0};
  Route route = find_route(model->program, &model->machine, from, to);
  if (!route.count)
    return (Cost){route.seconds};
  double bytes = typical_bytes(model->program, to), cost = route.seconds;
  if (bytes > (double)model->keep_budget && bytes > typical_bytes(model->program, from))
    cost *= OVERSIZED_GATHER_FACTOR;
  cost += STEP_TOUCHES * (bytes + 1) * route.count / model->machine.memory_bytes_per_second;
  int launches = 0;
  for (int i = 0; i < route.count; i++)
    launches += step_launches(&model->machine, &route.steps[i]);
  return (Cost){cost + (is_strict && route.exchanges ? CONFLICT_SECONDS : 0), launches,
                (int16_t)count_steps(&route, OP_ALL_REDUCE),
                (int16_t)count_steps(&route, OP_REDUCE_SCATTER)};
}
