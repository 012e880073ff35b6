// Builds ops after the model of others.
#pragma once

#include "lib/ir/build.h"

// An op like `model`, attributes included but for its shardings, on other operands and with one
// shape per result.
Op rebuild_op(Builder *b, Op model, const Value *operands, int count, const Shape *shapes);
// The same on the model's own operands. NULL `shapes` keeps its result types.
Op build_copy(Builder *b, Op model, const Shape *shapes);
Value build_constraint(Builder *b, Value x, MlirAttribute sharding);
