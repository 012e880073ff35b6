// The kernels that the compiler generated, which a model carries as PTX.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus generated_load(ShardcRank *rank);
void generated_unload(Gpu *gpu);
