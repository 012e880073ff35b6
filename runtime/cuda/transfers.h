// Turns the tensors of a collective into NCCL calls, with kernels before and after them.
#pragma once

#include "runtime/cuda/gpu.h"

// Neighbouring transfers over the same axes share their launches.
SHARDC_MUST_USE ShardcStatus queue_transfers(ShardcRank *rank, Queue *queue,
                                             const CollectiveStep *step);
