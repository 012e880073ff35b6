// Copies between the boxes of a message and dense memory, which is all that NCCL can move.
#pragma once

#include "runtime/cuda/routes.h"

typedef enum { SIDE_SOURCE, SIDE_TARGET } Side;

// Where the message lies in its tensor on that side, or -1 if it needs packing there.
int64_t dense_offset(const Message *message, Side side);
// Whether the messages follow each other from the start of their tensor.
bool lie_in_order(const Message *messages, int count, Side side);

// Each of these adds to the launch's copies. The last reads a share that is not packed.
SHARDC_MUST_USE ShardcStatus pack(Launch *launch, const Trip *trip, const Message *message,
                                  char *packed);
SHARDC_MUST_USE ShardcStatus unpack(Launch *launch, const Trip *trip, const Message *message,
                                    const char *packed);
SHARDC_MUST_USE ShardcStatus copy_from_share(Launch *launch, const Trip *trip,
                                             const Message *message, const void *share);
