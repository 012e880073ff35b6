// Each file of this folder describes a family of ops. It ends in a table with one OpInfo per op and
// a row of zeros. The op's shapes, rule, fold, gradient and generator are static functions above.
#pragma once

#include "lib/ops/gradient.h"
#include "lib/sharding/rule.h"

extern const OpInfo arithmetic_ops[], attention_ops[], cast_ops[], concatenate_ops[],
    convolution_ops[], ctc_ops[], custom_ops[], einsum_ops[], halo_ops[], grid_sample_ops[],
    grouped_ops[], indexing_ops[], logic_ops[], loss_ops[], lowering_ops[], manual_ops[],
    math_ops[], norm_ops[], pad_ops[], pooling_ops[], ragged_ops[], rank_ops[], reduction_ops[],
    reshard_ops[], scan_ops[], search_ops[], shape_ops[], slice_ops[], softmax_ops[], source_ops[],
    special_ops[], structure_ops[];
