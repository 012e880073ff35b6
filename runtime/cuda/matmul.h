// Matrix products on cuBLASLt.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus matmul_open(Gpu *gpu);
void matmul_close(Gpu *gpu);
ShardcStatus cuda_matmul(ShardcRank *rank, const MatmulStep *step);
