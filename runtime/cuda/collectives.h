// Turns collectives into NCCL calls, with kernels before and after them. They all run on the
// exchange queue, after the steps that precede them. The compute queue waits for one at once, or
// else at its `wait` step.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus cuda_collective(ShardcRank *rank, const CollectiveStep *step);
ShardcStatus cuda_wait(ShardcRank *rank);
