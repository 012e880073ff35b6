// Chooses this process's ranks and their GPUs, and finds the id with which NCCL connects them.
#pragma once

#include "runtime/cuda/gpu.h"

// Entries of the transport table.
ShardcStatus placement_open(World *world);
void placement_close(World *world);
