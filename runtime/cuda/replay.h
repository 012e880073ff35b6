// Runs a call. The first with its function, sizes and buffers queues its steps one by one, the
// second captures them as a CUDA graph, and later ones launch that graph.
//
// NCCL needs all ranks to capture and to launch together, and a rank's buffers are its own affair.
// So the ranks compare what they remember at each roll call.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus cuda_run(ShardcRank *rank);

void replays_drop_graphs(Gpu *gpu);
void replays_destroy(Gpu *gpu);
