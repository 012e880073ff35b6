// Finds the first step of a call that met a bad index.
#include "runtime/cuda/kernels/common.cuh"

// One block. Each step has a fault of its own, so that the report can name its place in the source.
static __global__ void collect_kernel(ShardcFault *faults, int count, FaultReport *report) {
  auto *firsts = reinterpret_cast<int *>(dynamic_shared);
  int first = count;
  for (int step = (int)threadIdx.x; step < count; step += BLOCK)
    if (faults[step].raised && step < first)
      first = step;
  firsts[threadIdx.x] = first;
  __syncthreads();
  if (threadIdx.x != 0)
    return;
  for (int other = 1; other < BLOCK; other++)
    first = firsts[other] < first ? firsts[other] : first;
  *report = {first, first < count ? faults[first] : ShardcFault{}};
  for (int step = first; step < count; step++)
    faults[step].raised = 0;
}

ShardcStatus collect_faults(Gpu *gpu, int count) {
  return launch(gpu->compute, collect_kernel, {1, BLOCK, BLOCK * sizeof(int)}, gpu->faults, count,
                gpu->report);
}
