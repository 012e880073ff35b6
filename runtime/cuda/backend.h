// The parts from which backend.c puts the back end together.
#pragma once

#include "runtime/cuda/gpu.h"

// Entries of the transport table.
ShardcStatus placement_open(World *world);
ShardcStatus cuda_collective(ShardcRank *rank, const CollectiveStep *step);
ShardcStatus cuda_wait(ShardcRank *rank);

// These set up a rank's generated kernels and its cuBLASLt handle.
ShardcStatus generated_load(ShardcRank *rank);
ShardcStatus matmul_open(Gpu *gpu);
void matmul_close(Gpu *gpu);
