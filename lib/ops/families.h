// What the files that describe ops share with each other. Each table ends with a NULL name.
#pragma once

#include "lib/folds/folds.h"
#include "lib/gradients/gradients.h"
#include "lib/kernel/generators.h"
#include "lib/ops/equation.h"
#include "lib/ops/ops.h"
#include "lib/sharding/rule.h"

extern const OpInfo structure_ops[], source_ops[], elementwise_ops[], einsum_ops[], reduction_ops[],
    movement_ops[], lookup_ops[], softmax_ops[], norm_ops[], loss_ops[], attention_ops[],
    reshard_ops[], lowering_ops[];

// The letters of an equation. Set `is_whole` and `flags` before a letter is first bound.
typedef struct {
  bool is_bound, is_whole;
  int8_t flags;
  int factor;
  Size size;
} Letter;

typedef struct {
  Letter at[128];
} Letters;

bool read_equation(RuleBuilder *r, Equation *equation);
// Checks a tensor against its term, and maps its dimensions to the letters' factors.
bool bind_term(RuleBuilder *r, Letters *letters, int tensor, const char *term);

// The `passes_sum` of a product of two operands.
bool other_factor_is_finite(Program *program, Op op, int index);

enum { MOMENT_COUNT, MOMENT_MEAN, MOMENT_SQUARES, MOMENTS }; // the record of spmd.moments

// The statistics of `shape` along `dim`: that dimension is dropped, and a record appended.
Shape stats_shape(Shape shape, int dim, DType type, Size record);
// One field of each record, in the given shape.
Value stats_field(Builder *b, Value stats, int field, Shape shape);

// Indices into a dimension of `indexed`.
Domain index_domain(Program *program, Value indexed, int dim);
// Indices moved into 0 to bound - 1, and whether they lie there.
Value clamp_indices(Builder *b, Value indices, Size bound);
Value indices_in_range(Builder *b, Value indices, Size bound);

static inline Value optional_operand(Op op, int index) {
  return index < operand_count(op) ? operand(op, index) : NO_VALUE;
}
static inline Attr same_attr(Op op, const char *name) {
  return (Attr){name, attr(op, name)};
}
static inline Attr text_attr(Builder *b, const char *name, const char *text) {
  return (Attr){name, string_attr(b->program->context, text)};
}
