// The kernels that the compiler generated, which a model carries as PTX.
#pragma once

#include "runtime/cuda/gpu.h"

ShardcStatus generated_load(Gpu *gpu, const ShardcLibrary *library);
void generated_unload(Gpu *gpu);
