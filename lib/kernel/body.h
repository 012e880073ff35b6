// Builds the scalar body of an spmd.kernel, by asking each op for the elements that its users need.
#pragma once

#include "lib/kernel/generator.h"
#include "lib/sharding/values.h"

// NULL after reporting an error. A kernel whose results are empty has no stores.
Body *body_build(Program *program, Op kernel);
void body_destroy(Body *body);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Body, body_destroy)

// The role of the last op of the kernel's region.
GeneratorRole kernel_role(Op kernel);

// For generators:

Scalar element(Body *body, Value value, Position position, Scalar guard);
// The element of `value` that NumPy's broadcast to `layout` puts at `position`.
Scalar broadcast_element(Body *body, Value value, const Layout *layout, Position position,
                         Scalar guard);
// The element of the op's first operand at these coordinates.
Scalar input_at(Body *body, Op op, const Coordinates *coordinates, Scalar guard);
Scalar zero_element(Body *body, DType type);
// What a rank puts into a pending sum where another has the element. For floats that is -0, which
// leaves every number as it is; adding 0 would turn -0 into 0.
Scalar absent_element(Body *body, DType type);

// Reads or writes result `index` in each iteration of `nest`.
Scalar load_result(Body *body, int index, int nest, Position position, Scalar guard);
void store_result(Body *body, int index, int nest, Position position, Scalar guard, Scalar value);

ScalarType computed_type(DType type);
// Between an element and the integer of its bits.
Scalar element_bits(Body *body, DType type, Scalar x);
Scalar element_of_bits(Body *body, DType type, Scalar bits);
// Rounds an f32 to the nearest value of a narrower float type. Other types pass.
Scalar round_to(Body *body, DType type, Scalar x);

// The opcode that combines by "sum", "product", "max" or "min".
Opcode combining_opcode(const char *kind, DType type);

static inline const Layout *result_layout(Body *body, Op op) {
  return value_layout(body->program, result(op, 0));
}
static inline const Layout *input_layout(Body *body, Op op) {
  return value_layout(body->program, operand(op, 0));
}
