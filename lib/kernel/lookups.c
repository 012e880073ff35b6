// Gather and scatter.

#include "lib/kernel/body.h"
#include "lib/ops/lookup.h"
#include "lib/sharding/values.h"

#include <string.h>

// The letters of the equation's output, each with its coordinate.
typedef struct {
  Equation equation;
  Coordinates coordinates;
} Lookup;

static Position term_position(Body *body, const Lookup *lookup, const char *term) {
  Position position = NULL;
  for (; *term; term++)
    position = position_join(body, position,
                             lookup->coordinates.at[term_find(lookup->equation.output, *term)]);
  return position;
}

// Applies `out_of_range` to an index into the whole dimension.
static Scalar resolve_index(Body *body, Op op, Scalar index, bool has_sign, Scalar bound,
                            Scalar guard) {
  index = resize(body, I64, index, has_sign);
  if (attr_is(op, "out_of_range", "clamp"))
    return binary(body, S_UMIN, has_sign ? with(body, S_MAX, index, 0) : index,
                  with(body, S_SUB, bound, 1));
  if (attr_string(op, "out_of_range") && !attr_is(op, "out_of_range", "error"))
    return index;
  return make_node(body, (Node){{index, guard, bound}, .opcode = S_CHECK, .type = I64});
}

// The position in the op's first operand. `held` becomes whether this rank has that element.
static Position look_up(Body *body, Op op, const Lookup *lookup, Scalar guard, Scalar *held) {
  const Equation *equation = &lookup->equation;
  const Layout *input = value_layout(body->program, operand(op, 0));
  Position position = NULL;
  for (int dim = 0, term = 1; dim < input->rank; dim++) {
    int kept = term_find(equation->output, equation->inputs[0][dim]);
    if (kept >= 0) {
      position = position_join(body, position, lookup->coordinates.at[kept]);
      continue;
    }
    const DimSharding *cut = input->dims[dim];
    Value indices = operand(op, operand_count(op) - equation->count + term);
    Scalar index =
        element(body, indices, term_position(body, lookup, equation->inputs[term++]), guard);
    index = resolve_index(body, op, index, dtype_is_signed(dtype_of(indices)),
                          whole_size(body, cut), guard);
    if (dim_is_sharded(cut))
      index = binary(body, S_SUB, index, part_start(body, &cut->parts[0]));
    Extent size = dim_extent(body->program, cut);
    if (!attr_is(op, "out_of_range", "clamp") || dim_is_sharded(cut) || !extent_is_fixed(size) ||
        extent_is(size, 0))
      *held = both(body, *held, compare(body, ULT, index, extent_value(body, size)));
    position = position_join(body, position, digit(body, index, size));
  }
  return position;
}

// Letters that stand side by side in every term that has either need no boundary.
static unsigned letter_boundaries(const Equation *equation) {
  unsigned boundaries = 0;
  const char *output = equation->output;
  for (int dim = 1; output[0] && output[dim]; dim++)
    for (int term = 0; term < equation->count; term++) {
      int before = term_find(equation->inputs[term], output[dim - 1]);
      int at = term_find(equation->inputs[term], output[dim]);
      if (before < 0 ? at >= 0 : at != before + 1)
        boundaries |= 1U << dim;
    }
  return boundaries;
}

static Scalar gather_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = value_layout(body->program, result(op, 0));
  Lookup lookup = {equation_of(op)};
  lookup.coordinates = position_split(body, position, layout, letter_boundaries(&lookup.equation));
  Scalar held = NULL;
  Position from = look_up(body, op, &lookup, guard, &held);
  return choose(body, held, element(body, operand(op, 0), from, both(body, guard, held)),
                zero_element(body, layout->type));
}

// Updates that may collide run in order, within one item.
static void scatter_root(Body *body, Op op) {
  const Layout *updates = value_layout(body->program, operand(op, 1));
  if (extent_is(dims_extent(body->program, updates, ~0U), 0))
    return;
  Lookup lookup = {equation_of(op)};
  unsigned ordered = colliding_dims(body->program, op);
  Position item = item_position(body, dims_extent(body->program, updates, ~ordered));
  int nest = inner_nest(body, dims_extent(body->program, updates, ordered));
  lookup.coordinates = position_interleave(body, item, nest_position(body, nest), updates, ordered,
                                           letter_boundaries(&lookup.equation));
  body->ordered = !extent_is(body_nest(body, nest)->size, 1);
  body->columns = body->ordered && !(ordered >> (updates->rank - 1));

  Scalar held = NULL;
  Position to = look_up(body, op, &lookup, NULL, &held);
  Scalar value = element(body, operand(op, 1), coordinates_join(body, &lookup.coordinates), NULL);
  if (!attr_is(op, "kind", "set")) {
    Opcode opcode = combining_opcode(attr_string(op, "kind"), updates->type);
    value = binary(body, opcode, load_result(body, 0, nest, to, held), value);
    value = round_to(body, updates->type, value);
  }
  store_result(body, 0, nest, to, held, value);
}

const Generator gather_generator = {ROLE_INDEX, 3, .element = gather_element};
const Generator scatter_generator = {ROLE_UPDATE, 6, .root = scatter_root};
