// The functions behind OpInfo's `fold`. simplify.h states the forms that they reach.
//
// A fold is a Rewrite that must bring the program nearer to its canonical form, or sweeps would
// not end. It may also replace and erase users of the op; a result that is then unused may be left
// unset. It never changes an earlier op.
#pragma once

#include "lib/ops/ops.h"

// elementwise.c. The first applies to every op with TRAIT_ELEMENTWISE.
Rewrite fold_elementwise;
Rewrite fold_add, fold_sub, fold_by_one, fold_pow, fold_max, fold_min, fold_and, fold_or;
Rewrite fold_involution, fold_cast, fold_where;

// constants.c
Rewrite fold_constant;
Rewrite evaluate_scalars; // an elementwise op on rank-0 constants

// shapes.c
Rewrite fold_broadcast, fold_reshape, fold_transpose, fold_reduce;

// pieces.c
Rewrite fold_slice, fold_concatenate, fold_pad;
Rewrite join_padded_pieces; // an add

// lookups.c
Rewrite fold_gather, fold_scatter;

// rows.c
Rewrite slice_before_matmul, pad_after_matmul, pad_after_cast, sum_without_pad;

// einsum.c, attention.c and loss.c
Rewrite fold_einsum, fold_attention, fold_cross_entropy;
