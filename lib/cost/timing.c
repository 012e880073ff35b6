#include "lib/cost/timing.h"

#include "lib/cost/grouping.h"
#include "lib/cost/tuning.h"
#include "lib/sharding/rule.h"
#include "lib/sharding/values.h"

double transfer_seconds(const Machine *machine, unsigned mesh_axes, double bytes) {
  double seconds = 0;
  for (; mesh_axes; mesh_axes &= mesh_axes - 1) {
    Interconnect link = machine->links[__builtin_ctz(mesh_axes)];
    seconds = MAX(seconds, link.latency_seconds + bytes / link.bytes_per_second);
  }
  return seconds;
}

int step_launches(const Machine *machine, const RouteStep *step) {
  if (step->kind != OP_PERMUTE || !machine->permute_rounds)
    return step->kind != OP_LOCAL_SLICE;
  // Beyond the rounds, an all-to-all and one permute move the blocks. An all-gather shares them.
  return (step->blocks <= machine->permute_rounds ? step->blocks : 2) + step->is_shared;
}

Route find_route(Program *program, const Machine *machine, const Layout *from, const Layout *to) {
  if (!route_exists(from, to))
    return (Route){.seconds = IMPOSSIBLE_SECONDS};
  Route routes[MAX_ROUTES], *best = routes;
  int count = list_routes(program, from, to, routes);
  for (Route *route = routes; route < routes + count; route++) {
    for (int i = 0; i < route->count; i++)
      route->seconds += transfer_seconds(machine, route->steps[i].axes, route->steps[i].sent_bytes);
    if (route->seconds < best->seconds * (1 - 1e-9)) // by more than a rounding error
      best = route;
  }
  return *best;
}

double compute_seconds(Program *program, const Machine *machine, Op op) {
  if (op_info(op)->lowering != LOWER_RUNTIME || op_has(op, TRAIT_COLLECTIVE))
    return 0;
  double bytes = 0;
  for (int i = 0; i < tensor_count(op); i++)
    bytes += (double)most_bytes(program, tensor_of(op, i));
  double arithmetic = arithmetic_seconds(machine, op_flops(program, op));
  return machine->kernel_launch_seconds + MAX(arithmetic, bytes / machine->memory_bytes_per_second);
}

double collective_seconds(Program *program, const Machine *machine, Op op) {
  double bytes = (double)collective_bytes(program, op);
  return transfer_seconds(machine, collective_axes(program, op),
                          op_kind(op) == OP_ALL_REDUCE ? 2 * bytes : bytes);
}
