// Checking the tensors that callers pass.
#pragma once

#include "runtime/core/status.h"
#include "runtime/geometry/layout.h"

// The type and whole shape, with no data.
ShardcTensor whole_tensor(const Layout *layout, const int64_t *sizes);

// Requires the shape and type of `wanted`; with `converts`, any float type will do for another.
SHARDC_MUST_USE ShardcStatus check_tensor(const ShardcTensor *given, const ShardcTensor *wanted,
                                          bool converts);
