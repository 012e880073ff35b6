// Matrix products on cuBLASLt.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus matmul_open(Gpu *gpu);
void matmul_close(Gpu *gpu);
