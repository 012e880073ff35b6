// The variable sizes of a call. `sizes` has room for MAX_SYMBOLS.
#pragma once

#include "runtime/core/library.h"

// Reads them off the inputs' shapes. Those that no input has are at their bounds.
SHARDC_MUST_USE ShardcStatus infer_sizes(const ShardcLibrary *library,
                                         const ShardcFunctionInfo *function,
                                         const ShardcTensor *inputs, int64_t *sizes);
// Takes them from the caller, for whom NULL means the bounds.
SHARDC_MUST_USE ShardcStatus accept_sizes(const ShardcLibrary *library, const int64_t *given,
                                          int64_t *sizes);
