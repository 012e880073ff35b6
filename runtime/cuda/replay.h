// Runs a call. The first with its function, sizes and buffers queues its steps one by one, the
// second captures them as a CUDA graph, and later ones launch that graph.
//
// NCCL needs all ranks to capture and to launch together, but one rank's buffers may change while
// another's stay the same. So the ranks compare what they remember in each handshake.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus cuda_run(ShardcRank *rank);

void replays_drop_graphs(Gpu *gpu);
void replays_destroy(Gpu *gpu);
