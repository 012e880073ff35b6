// Copies between the boxes of a message and dense memory, which is all that NCCL can move.
#pragma once

#include "runtime/cuda/algorithms.h"

typedef enum { SIDE_SOURCE, SIDE_TARGET } MessageSide;

// Where the message lies in its tensor on that side, or -1 if it needs packing there.
int64_t dense_offset(const Message *message, MessageSide side);
// Whether the messages follow each other from the start of their tensor.
bool lie_in_order(const Message *messages, int count, MessageSide side);

// Each of these adds to the launch's copies. The last reads a shard that is not packed.
SHARDC_MUST_USE ShardcStatus pack(const ActiveTransfer *active, const Message *message,
                                  char *packed);
SHARDC_MUST_USE ShardcStatus unpack(const ActiveTransfer *active, const Message *message,
                                    const char *packed);
SHARDC_MUST_USE ShardcStatus copy_from_shard(const ActiveTransfer *active, const Message *message,
                                             const void *shard);
