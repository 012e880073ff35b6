// What the files of --spmd-export-stablehlo share.
//
// A block is rewritten from its last op to its first. So when an op's turn comes, the ops that
// compute its operands are still spmd ops, and it may match them. What replaces the op may mix
// StableHLO with simpler spmd ops, whose turn comes next.
#pragma once

#include "lib/ir/function.h"
#include "lib/ops/ops.h"
#include "lib/support/options.h"

typedef struct {
  OpKind kind;    // OP_UNKNOWN ends a table
  Rewrite *spell; // returns false after reporting an error
} Spelling;

extern const Spelling collective_spellings[], control_spellings[], convolution_spellings[],
    embedding_spellings[], indexing_spellings[], pooling_spellings[], ragged_spellings[],
    reduction_spellings[], tensor_spellings[];
Rewrite spell_elementwise;
Rewrite spell_einsum;

// hlo.c: StableHLO is not a registered dialect, so nothing here verifies its ops.

// An op with one result and no region.
Value build_hlo(Builder *b, const char *name, const Value *operands, int count, Shape shape,
                const Attr *attrs, int attr_count);
// `name`, with the result types and the regions of `op`, which loses those regions.
Op build_hlo_like(Builder *b, const char *name, Op op, const Value *operands, int count,
                  const Attr *attrs, int attr_count);
// An attribute of the StableHLO dialect, from the text that follows `#stablehlo.`.
MlirAttribute hlo_attr(Builder *b, const char *format, ...) G_GNUC_PRINTF(2, 3);
// "[0, 2]". It lives as long as the program.
const char *list_text(Builder *b, const Ints *list);
Attr list_attr(Builder *b, const char *name, const Ints *list);
// A table of i64 in row-major order, such as the padding of each dimension.
Attr table_attr(Builder *b, const char *name, const int64_t *values, int64_t rows, int64_t columns);
Attr bool_attr(Builder *b, const char *name, bool value);

// Opens the op's only region with one scalar argument for each type. Returns a builder there.
Builder enter_scalar_region(const Builder *b, Op op, const DType *types, int count);
void build_return(Builder *b, const Value *values, int count);
// x and y combined by `sum`, `product`, `max` or `min`; y itself for `set`.
Value build_combined(Builder *b, const char *kind, Value x, Value y);
// Fills the op's only region with that function of two scalars.
void add_combiner_region(const Builder *b, Op op, const char *kind, DType type);

static inline void append_int(Ints *list, int64_t value) {
  list->at[list->count++] = value;
}

// contraction.c

// Spells a sum of products of integers as a dot, if `reduce` is one.
Value build_integer_dot(Builder *b, Op reduce);
Attr precision_config(Builder *b, Op contraction);

// reduction.c

// A reduce or a reduce_window of x by `sum`, `product`, `max` or `min`.
Value build_reduction(Builder *b, const char *name, const char *kind, Value x, Shape shape,
                      const Attr *attrs, int attr_count);

// custom.c

Rewrite spell_custom;
// These give a function's ports the types that their carriers stand for (lib/ir/carrier.h).
void pack_arguments(Program *program, Op function);
void unpack_results(Program *program, Op function);
const Layout *carried_port_layout(Program *program, Op function, Side side, int index);

// kept_products.c

void finish_kept_products(Program *program, MlirBlock block);

// ragged.c

// Builds ragged dots and all-to-alls from other ops, where XLA lacks them or runs them badly.
void expand_ragged_ops(Program *program, Target target);
// One row of ranks for each group of a collective.
Attr replica_groups_attr(Builder *b, Op op);

// regather.c

void separate_repeated_gathers(Program *program, MlirBlock block);

// sort.c

// Replaces an argsort, and the gathers that put tensors in its order.
void export_argsort(Program *program, Op argsort);

// Gives each tensor of the launches of this kind a launch of its own.
void ungroup_launches(Program *program, OpKind kind);
