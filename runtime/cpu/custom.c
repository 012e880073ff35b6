#include "runtime/ops/custom.h"

#include "runtime/core/registry.h"

static ShardcStatus cpu_custom(ShardcRank *rank, const CustomStep *step) {
  (void)rank;
  return call_custom(step, NULL);
}

REGISTER_KERNEL(custom, CustomStep, cpu_custom);
