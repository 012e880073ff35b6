// The collectives that take a tensor from one layout to another.
#pragma once

#include "runtime/core/backend.h"

// Runs one exchange, outside a call's steps.
SHARDC_MUST_USE ShardcStatus run_exchange(ShardcRank *rank, Exchange exchange, void *target,
                                          const void *source, Scratch *plan);
// The elements that the layout's combiner takes as one.
int layout_record(const Layout *layout, const int64_t *sizes);
