// An op that stands for one of PyTorch's fused kernels. It exists only within --spmd-export-fx.
#pragma once

#include "lib/ops/build.h"

// `keywords` is the JSON of the keyword arguments, with ' for a quote. The operands come first.
// Trailing NO_VALUE operands are left out.
Op build_kernel_op(Builder *b, const char *target, const char *keywords, const Value *operands,
                   int operand_count, const Shape *shapes, int shape_count);
bool is_kernel_op(Op op);
// A kernel op with this target whose first operand is `value`, and which comes before the
// builder's place in its block; or NO_OP.
Op find_kernel_op(const Builder *b, Value value, const char *target);
