#include "lib/sharding/machine.h"

#include "lib/sharding/notation.h"

#include <math.h>

static bool override_link(Machine *machine, const Program *program, const char *link) {
  MlirLocation at = mlirOperationGetLocation(mlirModuleGetOperation(program->module));
  g_auto(GStrv) fields = g_strsplit_set(link, "=,", -1);
  double numbers[2];
  for (int i = 0; i < 2; i++) {
    char *end = NULL;
    numbers[i] = g_strv_length(fields) == 3 ? g_ascii_strtod(fields[i + 1], &end) : NAN;
    if (!(numbers[i] >= 1e-6 && numbers[i] <= 1e9) || *end)
      return error_at(at, "link '%s' is not AXIS=LATENCY_US,GB_PER_S with positive numbers", link);
  }
  int axis = find_mesh_axis(&program->mesh, fields[0]);
  if (axis < 0)
    return error_at(at, "link '%s' names no axis of the mesh", link);
  machine->latency[axis] = numbers[0] * 1e-6;
  machine->bytes_per_second[axis] = numbers[1] * 1e9;
  return true;
}

bool machine_init(Machine *machine, const Program *program, bool is_gpu, char *const *links) {
  // A core with shared memory, or a GPU with NVLink.
  machine->flops_per_second = is_gpu ? 400e12 : 200e9;
  for (int axis = 0; axis < MAX_MESH_AXES; axis++) {
    machine->latency[axis] = is_gpu ? 5e-6 : 2e-6;
    machine->bytes_per_second[axis] = is_gpu ? 200e9 : 4e9;
  }
  for (; links && *links; links++)
    if (!override_link(machine, program, *links))
      return false;
  return true;
}

double launch_cost(const Machine *machine, unsigned mesh_axes, double bytes) {
  double cost = 0;
  for (; mesh_axes; mesh_axes &= mesh_axes - 1) {
    int axis = __builtin_ctz(mesh_axes);
    cost = fmax(cost, machine->latency[axis] + bytes / machine->bytes_per_second[axis]);
  }
  return cost;
}

double all_reduce_bytes(double buffer_bytes, int ranks) {
  return 2 * buffer_bytes * (ranks - 1) / ranks;
}
