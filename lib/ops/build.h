// Builds spmd ops on whole shapes, inferring result types. Operands must fit the op.
#pragma once

#include "lib/ir/builder.h"
#include "lib/ir/constant.h"
#include "lib/ops/equation.h"
#include "lib/sharding/values.h"

static inline Shape operand_shape(Builder *b, Op op, int index) {
  return shape_of(b->program, operand(op, index));
}
static inline Shape result_shape(Builder *b, Op op, int index) {
  return shape_of(b->program, result(op, index));
}

// Trailing NO_VALUE operands are left out, which suits optional ones.
Op build_op(Builder *b, OpKind kind, const Value *operands, int operand_count, const Shape *shapes,
            int shape_count, const Attr *attrs, int attr_count);
// The same with one result, which it returns.
Value build(Builder *b, OpKind kind, const Value *operands, int operand_count, Shape shape,
            const Attr *attrs, int attr_count);
// A copy of `model` without its shardings, on other operands and with one shape per result.
Op rebuild_op(Builder *b, Op model, const Value *operands, int count, const Shape *shapes);
// The same on the model's own operands. NULL `shapes` keeps its result types.
Op build_copy(Builder *b, Op model, const Shape *shapes);

Value build_constraint(Builder *b, Value x, MlirAttribute sharding); // x itself for NO_ATTR
// x under the annotation of result `index` of `model`, if it has one.
Value build_annotated_as(Builder *b, Value x, Op model, int index);
Value build_scalar(Builder *b, DType type, double value);
Value build_integer(Builder *b, DType type, int64_t value); // exact over all 64 bits
Value build_size(Builder *b, DType type, Size size);
Value build_element_count(Builder *b, DType type, Shape shape);
Value build_full(Builder *b, Shape shape, double value);
Value build_iota(Builder *b, Shape shape, int dim);

Shape joint_shape(Builder *b, DType type, const Value *values, int count); // by broadcasting
Value build_unary(Builder *b, OpKind kind, Value x);
Value build_binary(Builder *b, OpKind kind, Value x, Value y);
Value build_with_scalar(Builder *b, OpKind kind, Value x, double y);
Value with_integer(Builder *b, OpKind kind, Value x, int64_t y); // exact over all 64 bits
Value build_compare(Builder *b, const char *predicate, Value x, Value y);
Value build_fma(Builder *b, Value x, Value y, Value addend);
Value build_where(Builder *b, Value condition, Value x, Value y);
Value build_bitcast(Builder *b, Value x, DType type);

// These return the operand itself where they would change nothing.
Value build_cast(Builder *b, Value x, DType type);
Value build_reshape(Builder *b, Value x, Shape shape);   // keeps x's element type
Value build_broadcast(Builder *b, Value x, Shape shape); // keeps x's element type
Value build_transpose(Builder *b, Value x, const int64_t *dims);
Value build_reduce(Builder *b, const char *kind, Value x, unsigned dim_mask, bool keep);
Value build_slice(Builder *b, Value x, int dim, int64_t start, Size size);
// `value`, whose dimensions `term` names, in the order of `target` and with 1 for its other
// letters.
Value build_aligned(Builder *b, Value value, const char *term, const char *target);

// `start`, `step`, `low`, `high` and `interior` have one entry per dimension.
Value build_window(Builder *b, Value x, const int64_t *start, const int64_t *step, Shape shape);
Value build_pad(Builder *b, Value x, Value fill, const int64_t *low, const int64_t *high,
                const int64_t *interior, Shape shape);
Value build_concatenate(Builder *b, const Value *inputs, int count, int dim);
Value build_einsum(Builder *b, const char *equation, Value x, Value y, DType type);
Value build_gather(Builder *b, const char *equation, Value x, const Value *indices, int count,
                   const char *out_of_range);
Value build_scatter(Builder *b, const char *kind, const Equation *equation, Value x, Value updates,
                    const Value *indices, int count, const char *out_of_range);
