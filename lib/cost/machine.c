#include "lib/cost/machine.h"

#include "lib/cost/tuning.h"
#include "lib/sharding/host.h"
#include "lib/sharding/notation.h"

#include <math.h>

// One row per machine. Its first link serves all mesh axes.
static const Machine machines[] = {
    // A core that talks through shared memory. Each launch waits for the slowest thread, however
    // long that takes.
    [TARGET_CPU] = {.flops_per_second = 200e9,
                    .memory_bytes_per_second = 10e9,
                    .repeated_work_factor = 1,
                    .extra_launch_bytes = G_MAXFLOAT,
                    .links = {{2e-6, 4e9}}},
    // A GPU with NVLink. Only large products of narrow floats reach its rate, so sending a byte
    // is priced like just 10 repeated operations. Between hosts, a launch takes as long as sending
    // 250 kB.
    [TARGET_CUDA] = {.flops_per_second = 400e12,
                     .memory_bytes_per_second = 2e12,
                     .memory_bytes = 80e9,
                     .kernel_launch_seconds = 2e-6,
                     .repeated_work_factor = 200,
                     .extra_launch_bytes = 250e3,
                     .links = {{5e-6, 200e9}}},
};

static bool override_link(Machine *machine, const Program *program, const char *link) {
  MlirLocation at = op_location(module_op(program));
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
  machine->links[axis] = (Interconnect){numbers[0] * 1e-6, numbers[1] * 1e9};
  return true;
}

static bool set_links(Machine *machine, const Program *program, const Options *options) {
  for (int axis = 1; axis < MAX_MESH_AXES; axis++)
    machine->links[axis] = machine->links[0];
  for (char *const *link = options->links; link && *link; link++)
    if (!override_link(machine, program, *link))
      return false;
  return true;
}

bool machine_init(Machine *machine, const Program *program, const Options *options) {
  *machine = machines[options->target];
  return set_links(machine, program, options);
}

bool machine_init_for_planning(Machine *machine, const Program *program, const Options *options) {
  *machine = machines[options->target];
  Interconnect *link = &machine->links[0];
  Host host = program_host(program);
  machine->permute_rounds = host == HOST_NONE ? 0 : (int)MAX(1, MOST_PERMUTE_ROUNDS);
  if (host == HOST_PYTORCH)
    machine->extra_launch_bytes = MAX(machine->extra_launch_bytes, PYTORCH_LAUNCH_BYTES);
  machine->flops_per_second /= machine->repeated_work_factor;
  machine->memory_bytes_per_second = PLANNED_TOUCHES_PER_BYTE * link->bytes_per_second;
  link->latency_seconds =
      MIN(link->latency_seconds, PLANNED_LATENCY_BYTES / link->bytes_per_second);
  return set_links(machine, program, options);
}
