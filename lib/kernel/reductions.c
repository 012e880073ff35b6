// Ops that combine the elements along some dimensions: an inner nest for each item.

#include "lib/kernel/body.h"
#include "lib/sharding/values.h"

#include <math.h>

// The dimensions `mask` of an op's first operand, as seen from one item.
typedef struct {
  const Layout *layout;
  Position item, along;
  unsigned mask;
  int nest;
  bool is_row;
} Sweep;

static Sweep sweep_over(Body *body, Op op, unsigned mask) {
  Program *program = body->program;
  Sweep sweep = {value_layout(program, operand(op, 0)), .mask = mask};
  sweep.item = item_position(body, dims_extent(program, sweep.layout, ~mask));
  sweep.nest = inner_nest(body, dims_extent(program, sweep.layout, mask));
  sweep.along = nest_position(body, sweep.nest);
  sweep.is_row = dims_are_last(program, sweep.layout, mask);
  unsigned after = mask ? ~0U << (32 - __builtin_clz(mask)) : ~0U;
  body->columns |= !extent_is(dims_extent(program, sweep.layout, after), 1);
  return sweep;
}

static Position sweep_position(Body *body, const Sweep *sweep) {
  if (extent_is(body_nest(body, sweep->nest)->size, 0))
    return NULL;
  if (sweep->is_row)
    return position_join(body, sweep->item, sweep->along);
  Coordinates coordinates =
      position_interleave(body, sweep->item, sweep->along, sweep->layout, sweep->mask, 0);
  return coordinates_join(body, &coordinates);
}

static Scalar identity(Body *body, Opcode opcode, Scalar x) {
  int64_t most = (int64_t)(UINT64_MAX >> (64 - type_bits(x->type)) >> 1);
  switch (opcode) {
  case S_MUL:
    return like(body, x, 1);
  case S_AND:
  case S_UMIN:
    return like(body, x, -1);
  case S_MAX:
    return type_is_float(x->type) ? like(body, x, -INFINITY) : integer(body, x->type, ~most);
  case S_MIN:
    return type_is_float(x->type) ? like(body, x, INFINITY) : integer(body, x->type, most);
  default:
    return like(body, x, 0);
  }
}

static Scalar accumulate(Body *body, Opcode how, Opcode opcode, Scalar x, int nest) {
  Node node = {{x, identity(body, opcode, x)}, opcode, how, x->type, nest};
  if (how == S_SCAN) {
    node.nest = nest;
    node.level = LEVEL_INNER;
  }
  return make_node(body, node);
}

static Scalar accumulate_by_kind(Body *body, Op op, Opcode how, const Sweep *sweep) {
  DType type = sweep->layout->type;
  Scalar x = element(body, operand(op, 0), sweep_position(body, sweep), NULL);
  Opcode opcode = combining_opcode(attr_string(op, "kind"), type);
  return round_to(body, dtype_of(result(op, 0)), accumulate(body, how, opcode, x, sweep->nest));
}

static Scalar reduce_element(Body *body, Op op, Position position, Scalar guard G_GNUC_UNUSED) {
  Sweep sweep = sweep_over(body, op, attr_dim_mask(op, rank_of(operand(op, 0))));
  body->malformed |= position != sweep.item;
  return accumulate_by_kind(body, op, S_REDUCE, &sweep);
}

static void scan_root(Body *body, Op op) {
  Sweep sweep = sweep_over(body, op, 1U << attr_dim(op, rank_of(operand(op, 0))));
  if (attr_flag(op, "reverse"))
    sweep.along = position_reversed(body, sweep.along);
  body->ordered = true;
  store_result(body, 0, sweep.nest, sweep_position(body, &sweep), NULL,
               accumulate_by_kind(body, op, S_SCAN, &sweep));
}

// A signed integer that is larger for a better element. NaN is best, and the zeros are equal.
static Scalar order_key(Body *body, Scalar x, DType type, bool smallest) {
  Scalar key = x;
  if (dtype_is_float(type)) {
    Scalar bits = element_bits(body, SHARDC_F32, x), size = with(body, S_AND, bits, INT32_MAX);
    key = choose(body, compare_with(body, LT, bits, 0), with(body, S_MUL, size, -1), size);
  } else if (!dtype_is_signed(type)) {
    key = binary(body, S_XOR, x, identity(body, S_MAX, x));
  }
  if (smallest)
    key = with(body, S_XOR, key, -1);
  if (dtype_is_float(type))
    key = choose(body, compare(body, NE, x, x), identity(body, S_MIN, key), key);
  return key;
}

static void argmax_root(Body *body, Op op) {
  int dim = attr_dim(op, rank_of(operand(op, 0)));
  Sweep sweep = sweep_over(body, op, 1U << dim);
  Scalar x = element(body, operand(op, 0), sweep_position(body, &sweep), NULL);
  Scalar key = order_key(body, x, sweep.layout->type, attr_flag(op, "smallest"));
  Scalar best = accumulate(body, S_REDUCE, S_MAX, key, sweep.nest);

  Scalar none = integer(body, I64, INT64_MAX), index = none;
  if (!extent_is(body_nest(body, sweep.nest)->size, 0))
    index = position_offset(body, to_whole(body, sweep.along, sweep.layout->dims[dim]));
  index = choose(body, compare(body, EQ, key, best), index, none);
  index = accumulate(body, S_REDUCE, S_MIN, index, sweep.nest);
  Scalar record[] = {choose(body, compare(body, EQ, index, none), integer(body, I64, INT64_MIN),
                            resize(body, I64, best, true)),
                     index};
  for (int i = 0; i < 2; i++) {
    Position field = digit(body, integer(body, I64, i), size_extent(body->program, 2));
    store_result(body, 0, ITEM_NEST, position_join(body, sweep.item, field), NULL, record[i]);
  }
}

const Generator reduce_generator = {ROLE_REDUCE, 1, .element = reduce_element};
const Generator scan_generator = {ROLE_ROOT, 1, .root = scan_root};
const Generator argmax_stats_generator = {ROLE_ROOT, 4, .root = argmax_root};
