// The generators that the op tables point to, by the file that defines them.
#pragma once

#include "lib/ir/interfaces.h"

// elementwise.c
extern const Generator neg_generator, abs_generator, sign_generator, exp_generator, expm1_generator,
    log_generator, log1p_generator, log2_generator, log10_generator, sqrt_generator,
    rsqrt_generator, cbrt_generator, tanh_generator, sigmoid_generator, erf_generator,
    sin_generator, cos_generator, floor_generator, ceil_generator, round_generator,
    popcount_generator, clz_generator, not_generator, cast_generator, bitcast_generator,
    add_generator, sub_generator, mul_generator, div_generator, rem_generator, pow_generator,
    atan2_generator, max_generator, min_generator, xor_generator, shift_left_generator,
    shift_right_generator, shift_right_signed_generator, and_generator, or_generator,
    compare_generator, where_generator, fma_generator;
// indexing.c
extern const Generator constant_generator, size_value_generator, iota_generator,
    broadcast_generator, reshape_generator, transpose_generator, reverse_generator, slice_generator,
    concatenate_generator, pad_generator, local_slice_generator;
// lookups.c
extern const Generator gather_generator, scatter_generator;
// reductions.c
extern const Generator reduce_generator, scan_generator, argmax_stats_generator;
