// Builds ops on a rank's shares, after partitioning. Those that would change nothing return `x`.
#pragma once

#include "lib/ops/build.h"

Value build_local(Builder *b, OpKind kind, const Value *operands, int operand_count,
                  const Layout *layout, const Attr *attrs, int attr_count);
Value build_local_cast(Builder *b, Value x, DType type);
Value build_local_reshape(Builder *b, Value x, const Layout *layout);
Value build_local_reduce(Builder *b, const char *kind, Value x, unsigned dim_mask,
                         const Layout *layout);

// A layout whose dimensions `term` names, in the order of `target` and with 1 for its other
// letters.
const Layout *layout_aligned(Program *program, const Layout *layout, const char *term,
                             const char *target);
Value build_local_aligned(Builder *b, Value x, const char *term, const char *target);
const Layout *layout_retyped(Program *program, const Layout *layout, DType type);

// Whether the value would be in memory even if its user were part of a generated kernel.
bool is_stored_anyway(Value value);
