#include "lib/kernel/body.h"

#include "lib/ir/regions.h"
#include "lib/kernel/fp8.h"
#include "lib/kernel/tiles.h"

#include <string.h>

// Far above what fusion makes; they bound the time and the stack for a kernel written by hand.
enum { MOST_DEPTH = 2048, MOST_ELEMENTS = 1 << 18 };

static ScalarType bits_type(DType type) {
  return (ScalarType)(I8 + __builtin_ctz((unsigned)dtype_bytes(type)));
}

ScalarType computed_type(DType type) {
  if (dtype_is_float(type))
    return dtype_computed(type) == SHARDC_F64 ? F64 : F32;
  return type == SHARDC_I1 ? I1 : bits_type(type);
}

static bool is_stored_as_float(DType type) {
  return dtype_is_float(type) && type == dtype_computed(type);
}

Scalar element_bits(Body *body, DType type, Scalar x) {
  if (dtype_is_fp8(type))
    return fp8_bits(body, type, x);
  if (type == SHARDC_BF16)
    return resize(body, I16, binary_with(body, S_LSHR, convert(body, S_BITCAST, I32, x), 16),
                  false);
  if (type == SHARDC_F16)
    x = resize(body, F16, x, true);
  return convert(body, type == SHARDC_I1 ? S_ZERO_EXTEND : S_BITCAST, bits_type(type), x);
}

Scalar element_of_bits(Body *body, DType type, Scalar bits) {
  if (dtype_is_fp8(type))
    return fp8_of_bits(body, type, bits);
  if (type == SHARDC_I1)
    return compare_with(body, NE, bits, 0);
  if (type == SHARDC_F16)
    return resize(body, F32, convert(body, S_BITCAST, F16, bits), true);
  if (type == SHARDC_BF16)
    bits = binary_with(body, S_SHL, resize(body, I32, bits, false), 16);
  return convert(body, S_BITCAST, computed_type(type), bits);
}

Scalar round_to(Body *body, DType type, Scalar x) {
  if (dtype_is_fp8(type))
    return round_to_fp8(body, type, x);
  if (type == SHARDC_F16)
    return resize(body, F32, resize(body, F16, x, true), true);
  if (type != SHARDC_BF16)
    return x;
  Scalar bits = convert(body, S_BITCAST, I32, x);
  Scalar odd = binary_with(body, S_AND, binary_with(body, S_LSHR, bits, 16), 1);
  Scalar rounded = binary(body, S_ADD, binary_with(body, S_ADD, bits, 0x7fff), odd);
  rounded = choose(body, compare(body, NE, x, x), constant_like(body, bits, 0x7fc00000), rounded);
  return convert(body, S_BITCAST, F32, binary_with(body, S_AND, rounded, 0xffff0000));
}

Opcode combining_opcode(const char *kind, DType type) {
  bool has_sign = dtype_is_float(type) || dtype_is_signed(type);
  bool sum = strcmp(kind, "sum") == 0, max = strcmp(kind, "max") == 0;
  if (type == SHARDC_I1)
    return sum || max ? S_OR : S_AND;
  if (max)
    return has_sign ? S_MAX : S_UMAX;
  if (strcmp(kind, "min") == 0)
    return has_sign ? S_MIN : S_UMIN;
  return sum ? S_ADD : S_MUL;
}

Scalar zero_element(Body *body, DType type) {
  return dtype_is_float(type) ? real(body, computed_type(type), 0)
                              : integer(body, computed_type(type), 0);
}

Scalar absent_element(Body *body, DType type) {
  return dtype_is_float(type) ? real(body, computed_type(type), -0.0) : zero_element(body, type);
}

// An access that happens in each iteration of `nest`, whatever its offset depends on.
static ScalarNode result_access(Body *body, int index, int nest, Position position, Scalar guard) {
  return (ScalarNode){{position_offset(body, position), guard},
                      operand_count(body->kernel) + index,
                      .nest = nest,
                      .level = nest == ITEM_NEST ? LEVEL_ITEM : LEVEL_INNER};
}

static Scalar load(Body *body, ScalarNode access, DType type) {
  access.opcode = S_LOAD;
  access.type = is_stored_as_float(type) ? computed_type(type) : bits_type(type);
  return element_of_bits(body, type, make_node(body, access));
}

Scalar load_result(Body *body, int index, int nest, Position position, Scalar guard) {
  return load(body, result_access(body, index, nest, position, guard),
              dtype_of(result(body->kernel, index)));
}

void store_result(Body *body, int index, int nest, Position position, Scalar guard, Scalar value) {
  DType type = dtype_of(result(body->kernel, index));
  ScalarNode store = result_access(body, index, nest, position, guard);
  store.opcode = S_STORE;
  store.args[2] = is_stored_as_float(type) ? value : element_bits(body, type, value);
  store.type = store.args[2]->type;
  g_ptr_array_add(body->stores, (gpointer)make_node(body, store));
}

Scalar broadcast_element(Body *body, Value value, const Layout *layout, Position position,
                         Scalar guard) {
  Program *program = body->program;
  const Layout *own = value_layout(program, value);
  int added = layout->rank - own->rank;
  unsigned dropped = 0;
  for (int dim = layout->rank - 1; dim >= 0; dim--) {
    bool repeats = dim < added || extent_is(dim_extent(program, own->dims[dim - added]), 1);
    // A dimension of 1 has no digits, and goes with its neighbour to spare a boundary.
    if (extent_is(dim_extent(program, layout->dims[dim]), 1))
      repeats = dropped >> (dim + 1) & 1;
    dropped |= (unsigned)repeats << dim;
  }
  Coordinates coordinates = position_split(body, position, layout, around_runs(dropped));
  for (int dim = 0; dim < layout->rank; dim++)
    if (dropped >> dim & 1)
      coordinates.at[dim] = NULL;
  return element(body, value, coordinates_join(body, &coordinates), guard);
}

static Scalar map_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  Scalar in[3] = {NULL};
  for (int i = 0; i < operand_count(op); i++)
    in[i] = broadcast_element(body, operand(op, i), layout, position, guard);
  Operands operands = {body, op, in[0], in[1], in[2], dtype_of(operand(op, 0))};
  const Generator *generator = op_info(op)->generator;
  if (generator->opcode)
    return in[1] ? binary(body, generator->opcode, in[0], in[1])
                 : unary(body, generator->opcode, in[0]);
  return generator->function ? round_to(body, operands.type, generator->function(body, in[0]))
                             : generator->scalar(operands);
}

static Scalar compute(Body *body, Value value, Position position, Scalar guard) {
  Op op = defining_op(value);
  if (!op.ptr) {
    ScalarNode access = {{position_offset(body, position), guard}, value_number(value)};
    return load(body, access, dtype_of(value));
  }
  const Generator *generator = op_info(op)->generator;
  if (op_has(op, TRAIT_ELEMENTWISE))
    return map_element(body, op, position, guard);
  if (generator->element)
    return generator->element(body, op, position, guard);
  body->malformed = true;
  return zero_element(body, dtype_of(value));
}

Scalar element(Body *body, Value value, Position position, Scalar guard) {
  Extent size = value_extent(body->program, value);
  body->too_large |= body->depth > MOST_DEPTH || g_hash_table_size(body->elements) > MOST_ELEMENTS;
  if (extent_is(size, 0) || body->too_large)
    return zero_element(body, dtype_of(value));
  if (extent_is(size, 1))
    guard = NULL;
  const void *request[] = {value.ptr, position, guard};
  g_autoptr(GBytes) key = g_bytes_new(request, sizeof request);
  Scalar known = g_hash_table_lookup(body->elements, key);
  if (!known) {
    body->depth++;
    known = compute(body, value, position, guard);
    body->depth--;
    g_hash_table_insert(body->elements, g_steal_pointer(&key), (gpointer)known);
  }
  return known;
}

Scalar input_at(Body *body, Op op, const Coordinates *coordinates, Scalar guard) {
  return element(body, operand(op, 0), coordinates_join(body, coordinates), guard);
}

bool can_generate(Op op) {
  const Generator *generator = op_info(op)->generator;
  return generator && (!generator->accepts || generator->accepts(op));
}

GeneratorRole kernel_role(Op kernel) {
  Op last = defining_op(operand(region_yield(kernel, 0), 0));
  return last.ptr ? op_info(last)->generator->role : ROLE_MAP;
}

// An item is an element of the reductions' results, or else of the smallest result.
static Extent item_count(Body *body) {
  Program *program = body->program;
  FOR_EACH_OP(op, op_block(body->kernel, 0))
  if (op_kind(op) != OP_YIELD && op_info(op)->generator->role == ROLE_REDUCE)
    return value_extent(program, result(op, 0));
  Extent items = value_extent(program, result(body->kernel, 0));
  for (int i = 1; i < result_count(body->kernel); i++) {
    Extent size = value_extent(program, result(body->kernel, i));
    if (extent_divide(program, items, size))
      items = size;
  }
  return items;
}

static void store_yielded(Body *body) {
  Op yield = region_yield(body->kernel, 0);
  if (is_root(kernel_role(body->kernel))) {
    Op root = defining_op(operand(yield, 0));
    op_info(root)->generator->root(body, root);
    return;
  }
  Extent items = item_count(body);
  Position item = item_position(body, items);
  for (int i = 0; i < operand_count(yield); i++) {
    Value value = operand(yield, i);
    Extent row = extent_divide(body->program, value_extent(body->program, value), items);
    if (!row) {
      body->malformed = true;
      return;
    }
    int nest = extent_is(row, 1) ? ITEM_NEST : inner_nest(body, row);
    Position position = nest ? position_join(body, item, nest_position(body, nest)) : item;
    store_result(body, i, nest, position, NULL, element(body, value, position, NULL));
  }
}

static void build_round(Body *body) {
  g_hash_table_remove_all(body->elements);
  g_hash_table_remove_all(body->positions);
  g_hash_table_remove_all(body->unique);
  g_ptr_array_set_size(body->stores, 0);
  g_ptr_array_set_size(body->parts, 0);
  g_ptr_array_set_size(body->nodes, 0);
  body->malformed = false;
  store_yielded(body);
}

Body *body_build(Program *program, Op kernel) {
  g_autoptr(Body) body = g_new(Body, 1);
  *body = (Body){
      .program = program,
      .kernel = kernel,
      .nodes = g_ptr_array_new_with_free_func(g_free),
      .stores = g_ptr_array_new(),
      .nests = g_array_set_size(g_array_new(false, true, sizeof(LoopNest)), 1),
      .parts = g_ptr_array_new(),
      .unique = node_set_new(),
      .positions = position_set_new(),
      .elements =
          g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL),
  };
  if (extent_is(value_extent(program, result(kernel, 0)), 0))
    return g_steal_pointer(&body);
  do
    build_round(body);
  while (apply_split(body));
  if (tile_items(body))
    build_round(body);
  if (body->too_large || body->malformed) {
    op_error(kernel, body->too_large
                         ? "is too large to be one kernel"
                         : "has reductions and results that do not share one set of rows");
    return NULL;
  }
  return g_steal_pointer(&body);
}

void body_destroy(Body *body) {
  g_hash_table_unref(body->elements);
  g_hash_table_unref(body->positions);
  g_hash_table_unref(body->unique);
  g_ptr_array_unref(body->parts);
  g_array_unref(body->nests);
  g_ptr_array_unref(body->stores);
  g_ptr_array_unref(body->nodes);
  g_free(body);
}
