// Works out the messages of a collective, and sends it to the transport.
#pragma once

#include "runtime/core/backend.h"
#include "runtime/core/memory.h"

// The head of a plan's memory.
typedef struct {
  CollectiveStep step;
  int64_t bytes_sent;
  Transfer transfers[]; // without their buffers; the messages and boxes follow
} CollectivePlan;

// Plans `rank->step` at the call's sizes.
SHARDC_MUST_USE ShardcStatus plan_collective(const ShardcRank *rank, Scratch *plan);
// Runs one exchange, outside a call's steps.
SHARDC_MUST_USE ShardcStatus run_exchange(ShardcRank *rank, Exchange exchange, void *target,
                                          const void *source, Scratch *plan);
// The elements that the layout's combiner takes as one.
int layout_record(const Layout *layout, const int64_t *sizes);
