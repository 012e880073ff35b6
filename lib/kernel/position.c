#include "lib/kernel/position.h"

#include <string.h>

static guint digit_hash(gconstpointer key) {
  Position position = key;
  return g_direct_hash(position->index) * 31 + g_direct_hash(position->major);
}

static gboolean digit_equal(gconstpointer a, gconstpointer b) {
  return memcmp(a, b, sizeof(struct Digit)) == 0;
}

GHashTable *position_set_new(void) {
  return g_hash_table_new_full(digit_hash, digit_equal, g_free, NULL);
}

static Position append(Body *body, Position major, Scalar index, Extent size) {
  if (extent_is(size, 1))
    return major;
  struct Digit key = {index, size, major};
  struct Digit *known = g_hash_table_lookup(body->positions, &key);
  if (!known) {
    known = g_memdup2(&key, sizeof key);
    g_hash_table_add(body->positions, known);
  }
  return known;
}

Position digit(Body *body, Scalar index, Extent size) {
  return append(body, NULL, index, size);
}

Position position_join(Body *body, Position major, Position minor) {
  if (!minor)
    return major;
  return append(body, position_join(body, major, minor->major), minor->index, minor->size);
}

static Scalar shift_in(Body *body, Scalar major, Position minor) {
  Scalar shifted = binary(body, S_MUL, major, extent_value(body, minor->size));
  return binary(body, S_ADD, shifted, minor->index);
}

Scalar position_offset(Body *body, Position position) {
  if (!position)
    return integer(body, I64, 0);
  return shift_in(body, position_offset(body, position->major), position);
}

Position position_reversed(Body *body, Position position) {
  if (!position)
    return NULL;
  Scalar last = binary_with(body, S_SUB, extent_value(body, position->size), 1);
  Position minor = digit(body, binary(body, S_SUB, last, position->index), position->size);
  return position_join(body, position_reversed(body, position->major), minor);
}

// Makes the last digit two, by division. If it is a loop, the next round will have two loops.
static Position split_digit(Body *body, Position last, Extent major_size, Extent minor_size) {
  Scalar index = last->index;
  if (index->opcode == S_LOOP && !body->split_minor) {
    const LoopNest *nest = body_nest(body, index->nest);
    if (nest->count < MAX_LOOPS && nest->loops[index->detail] == last->size) {
      body->split_nest = index->nest;
      body->split_loop = (int)index->detail;
      body->split_minor = minor_size;
    }
  }
  Scalar divisor = binary_with(body, S_UMAX, extent_value(body, minor_size), 1);
  Position major = append(body, last->major, binary(body, S_UDIV, index, divisor), major_size);
  return append(body, major, binary(body, S_UREM, index, divisor), minor_size);
}

Position position_take(Body *body, Position *position, Extent size) {
  Program *program = body->program;
  Position taken = NULL;
  while (*position && !extent_is(size, 1)) {
    Position last = *position;
    Extent rest = extent_divide(program, size, last->size);
    Extent above = rest ? NULL : extent_divide(program, last->size, size);
    if (rest) {
      taken = position_join(body, digit(body, last->index, last->size), taken);
      *position = last->major;
      size = rest;
    } else if (above) {
      *position = split_digit(body, last, above, size);
    } else if (last->major) {
      *position = append(body, last->major->major, shift_in(body, last->major->index, last),
                         extent_multiply(program, last->major->size, last->size));
    } else {
      break;
    }
  }
  body->malformed |= !extent_is(size, 1);
  return taken;
}

Coordinates position_interleave(Body *body, Position rest, Position masked, const Layout *layout,
                                unsigned mask, unsigned boundaries) {
  Coordinates coordinates = {layout->rank};
  boundaries |= around_runs(mask) | 1;
  for (int last = layout->rank - 1, dim = last; dim >= 0; dim--) {
    if (!(boundaries >> dim & 1))
      continue;
    Extent size = dims_extent(body->program, layout, (2U << last) - (1U << dim));
    coordinates.at[last] = position_take(body, mask >> dim & 1 ? &masked : &rest, size);
    last = dim - 1;
  }
  return coordinates;
}

Coordinates position_split(Body *body, Position position, const Layout *layout,
                           unsigned boundaries) {
  return position_interleave(body, position, NULL, layout, 0, boundaries);
}

Position coordinates_join(Body *body, const Coordinates *coordinates) {
  Position position = NULL;
  for (int dim = 0; dim < coordinates->rank; dim++)
    position = position_join(body, position, coordinates->at[dim]);
  return position;
}

static LoopNest single_loop(Extent size) {
  return (LoopNest){size, !extent_is(size, 1), {size}};
}

Position item_position(Body *body, Extent size) {
  LoopNest *items = body_nest(body, ITEM_NEST);
  if (!items->size)
    *items = single_loop(size);
  body->malformed |= items->size != size;
  return nest_position(body, ITEM_NEST);
}

int inner_nest(Body *body, Extent size) {
  for (guint nest = ITEM_NEST + 1; nest < body->nests->len; nest++)
    if (body_nest(body, (int)nest)->size == size)
      return (int)nest;
  LoopNest nest = single_loop(size);
  g_array_append_val(body->nests, nest);
  return (int)body->nests->len - 1;
}

Position nest_position(Body *body, int nest) {
  const LoopNest *loops = body_nest(body, nest);
  Level innermost = nest == ITEM_NEST ? LEVEL_ITEM : LEVEL_INNER;
  extent_value(body, loops->size); // the loops need these sizes, even if no node does
  Position position = NULL;
  for (int place = 0; place < loops->count; place++) {
    int i = loops->digits[place];
    ScalarNode loop = {.detail = i, .opcode = S_LOOP, .type = I64, .nest = nest};
    loop.level = i == loops->count - 1 ? innermost : innermost - 1;
    position = append(body, position, make_node(body, loop), loops->loops[i]);
  }
  return position;
}

void split_loop(Program *program, LoopNest *nest, int loop, Extent minor) {
  nest->digits[nest->count] = nest->count;
  for (int i = nest->count++; i > loop + 1; i--)
    nest->loops[i] = nest->loops[i - 1];
  nest->loops[loop] = extent_divide(program, nest->loops[loop], minor);
  nest->loops[loop + 1] = minor;
}

bool apply_split(Body *body) {
  Extent minor = g_steal_pointer(&body->split_minor);
  if (minor)
    split_loop(body->program, body_nest(body, body->split_nest), body->split_loop, minor);
  return minor;
}

// Adds each sharded part's start to its digit, or subtracts it.
static Position shift_parts(Body *body, Position position, const DimSharding *sharding,
                            Opcode direction) {
  if (!dim_is_sharded(sharding))
    return position;
  Position shifted = NULL;
  for (int i = sharding->count - 1; i >= 0; i--) {
    const Part *part = &sharding->parts[i];
    Extent local = part_extent(body->program, part), whole = size_extent(body->program, part->size);
    Position digits = position_take(body, &position, direction == S_ADD ? local : whole);
    if (local != whole) {
      Scalar index = binary(body, direction, position_offset(body, digits), part_start(body, part));
      digits = digit(body, index, direction == S_ADD ? whole : local);
    }
    shifted = position_join(body, digits, shifted);
  }
  return shifted;
}

Position to_whole(Body *body, Position local, const DimSharding *sharding) {
  return shift_parts(body, local, sharding, S_ADD);
}

Position to_local(Body *body, Position whole, const DimSharding *sharding) {
  return shift_parts(body, whole, sharding, S_SUB);
}
