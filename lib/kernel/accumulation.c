#include "lib/kernel/accumulation.h"

#include <math.h>

Reduced reduce_over(Body *body, Op op, unsigned mask) {
  Program *program = body->program;
  Reduced reduced = {value_layout(program, operand(op, 0)), .mask = mask};
  reduced.item = item_position(body, dims_extent(program, reduced.layout, ~mask));
  reduced.nest = inner_nest(body, dims_extent(program, reduced.layout, mask));
  reduced.along = nest_position(body, reduced.nest);
  reduced.is_row = dims_are_last(program, reduced.layout, mask);
  unsigned after = mask ? ~0U << (32 - __builtin_clz(mask)) : ~0U;
  body->columns |= !extent_is(dims_extent(program, reduced.layout, after), 1);
  return reduced;
}

Position reduced_position(Body *body, const Reduced *reduced) {
  if (extent_is(body_nest(body, reduced->nest)->size, 0))
    return NULL;
  if (reduced->is_row)
    return position_join(body, reduced->item, reduced->along);
  Coordinates coordinates =
      position_interleave(body, reduced->item, reduced->along, reduced->layout, reduced->mask, 0);
  return coordinates_join(body, &coordinates);
}

Scalar identity_of(Body *body, Opcode opcode, Scalar x) {
  int64_t most = (int64_t)(UINT64_MAX >> (64 - type_bits(x->type)) >> 1);
  switch (opcode) {
  case S_MUL:
    return constant_like(body, x, 1);
  case S_AND:
  case S_UMIN:
    return constant_like(body, x, -1);
  case S_MAX:
    return type_is_float(x->type) ? constant_like(body, x, -INFINITY)
                                  : integer(body, x->type, ~most);
  case S_MIN:
    return type_is_float(x->type) ? constant_like(body, x, INFINITY) : integer(body, x->type, most);
  default:
    return constant_like(body, x, 0);
  }
}

Scalar accumulate(Body *body, Opcode how, Opcode opcode, Scalar x, int nest) {
  ScalarNode node = {{x, identity_of(body, opcode, x)}, opcode, how, x->type, nest};
  if (how == S_SCAN) {
    node.nest = nest;
    node.level = LEVEL_INNER;
  }
  return make_node(body, node);
}

Scalar accumulate_by_kind(Body *body, Op op, Opcode how, const Reduced *reduced) {
  Scalar x = element(body, operand(op, 0), reduced_position(body, reduced), NULL);
  Opcode opcode = combining_opcode(attr_string(op, "kind"), reduced->layout->type);
  return accumulate(body, how, opcode, x, reduced->nest);
}
