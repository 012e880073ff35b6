#include "runtime/ops/custom.h"

#include "runtime/cuda/gpu.h"

static ShardcStatus cuda_custom(ShardcRank *rank, const CustomStep *step) {
  return call_custom(step, gpu_of(rank)->compute.stream);
}

REGISTER_KERNEL(custom, CustomStep, cuda_custom);
