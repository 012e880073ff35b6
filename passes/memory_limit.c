// --memory-limit: finds the lowest price on memory at which the planner's plan fits. Each trial
// compiles a copy of the program as far as its arena, so the figure that is checked is exact.
#include "lib/cost/tuning.h"
#include "lib/memory/storage.h"
#include "lib/memory/usage.h"
#include "lib/sharding/module.h"
#include "lib/sharding/values.h"
#include "passes/passes.h"

#include <math.h>

// In seconds per byte. The highest outweighs any collective.
static const double lowest_price = 1e-14, highest_price = 1e-4;
enum { BISECTIONS = 7 };

// Parameters, and the other arguments and the arena of the function that needs most.
static int64_t rank_peak_bytes(Program *program) {
  g_autoptr(GHashTable) parameters = parameter_names(program);
  int64_t most = 0;
  FOR_EACH_FUNCTION(function, program) {
    if (!function_is_entry(function))
      continue;
    int64_t bytes = arena_bytes(function);
    for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
      if (!g_hash_table_contains(parameters, port_name(program, function, SIDE_ARGUMENT, i)))
        bytes += most_bytes(program, port_value(function, SIDE_ARGUMENT, i));
    most = MAX(most, bytes);
  }
  return parameter_bytes(program) + most;
}

// Only the planner gets the trial's options, as in the compilation that follows. -1 after reporting
// an error.
static int64_t peak_bytes(const Program *program, const Options *given, const Options *options) {
  g_autoptr(Program) trial = program_clone(program);
  if (!propagate(trial, options))
    return -1;
  program_set_stage(trial, STAGE_PROPAGATED);
  return pipeline_run(trial, given, STAGE_PLANNED) ? rank_peak_bytes(trial) : -1;
}

// Tries the options' price with ever less kept for later, and leaves the first budget that fits.
static int64_t least_peak(const Program *program, const Options *given, Options *options) {
  int64_t limit = given->memory_limit;
  options->keep_budget = MIN(keep_budget(given), MAX(limit / 8, 1));
  int64_t peak = peak_bytes(program, given, options);
  if (peak <= limit)
    return peak;
  options->keep_budget = 1;
  return peak_bytes(program, given, options);
}

bool propagate_within_limit(Program *program, const Options *given) {
  Options fitting = *given;
  int64_t limit = given->memory_limit, smallest = INT64_MAX;
  double too_low = 0;
  for (int step = 0; smallest > limit && too_low < highest_price / 2; step++) {
    fitting.memory_price = lowest_price * pow(100, step);
    int64_t peak = least_peak(program, given, &fitting);
    if (peak < 0)
      return false;
    smallest = MIN(smallest, peak);
    too_low = peak > limit ? fitting.memory_price : too_low;
  }
  if (smallest > limit)
    return error_at(mlirOperationGetLocation(mlirModuleGetOperation(program->module)),
                    "no plan fits in %" G_GINT64_FORMAT " bytes per rank; the smallest one found "
                    "needs %" G_GINT64_FORMAT,
                    limit, smallest);
  for (int step = 0; too_low > 0 && step < BISECTIONS; step++) {
    Options trial = fitting;
    trial.memory_price = sqrt(too_low * fitting.memory_price);
    int64_t peak = least_peak(program, given, &trial);
    if (peak < 0)
      return false;
    if (peak <= limit)
      fitting = trial;
    else
      too_low = trial.memory_price;
  }
  return propagate(program, &fitting);
}
