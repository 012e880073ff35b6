// Ops that join tensors along a dimension: concatenate and concatenate_slices.
#include "lib/ir/symbols.h"
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/slicing.h"
#include "lib/sharding/layouts.h"

static bool sizes_add_up(RuleBuilder *r, int dim) {
  unsigned involved = 0;
  for (int tensor = 0; tensor <= r->rule.operands; tensor++)
    involved |= size_symbols(r->shapes[tensor].dims[dim]);
  int64_t at[MAX_SYMBOLS];
  for (unsigned corner = 0; symbol_corner(r->program, involved, corner, at); corner++) {
    int64_t rest = size_evaluate(r->out->dims[dim], at);
    for (int i = 0; i < r->rule.operands && rest >= 0; i++)
      rest -= size_evaluate(r->shapes[i].dims[dim], at);
    if (rest != 0)
      return false;
  }
  return true;
}

// A kernel tests each piece of a splice for each element, so more are not sharded through windows.
enum { MOST_SPLICED_PIECES = 16 };

// One piece of variable size is shifted, if at most one fixed piece lies on each side of it. Those
// margins stay whole.
static void map_variable_piece(RuleBuilder *r, int dim) {
  int count = r->rule.operands, piece = !size_symbols(r->shapes[0].dims[dim]);
  if (count < 2 || count > piece + 2 || !size_symbols(r->shapes[piece].dims[dim]) ||
      (count > piece + 1 && size_symbols(r->shapes[piece + 1].dims[dim])))
    return;
  rule_map_window(r, piece, dim, rule_moved_factor(r, dim),
                  strided_window(piece ? -r->shapes[0].dims[dim] : 0, 1), COMBINE_SUM);
}

static bool describe_concatenate(RuleBuilder *r, Op op) {
  int count = r->rule.operands, dim = attr_dim(op, r->out->rank);
  if (count == 0)
    return op_error(op, "needs an operand");
  if (!expect_like_input(r) || !expect_dim(r, attr_int(op, "dim", 0), r->out->rank))
    return false;
  Size piece = 0;
  for (int i = 0; i < count; i++) {
    Shape shape = *r->out;
    if (r->shapes[i].rank == shape.rank)
      shape.dims[dim] = r->shapes[i].dims[dim];
    if (!expect_shape(r, i, shape))
      return false;
    piece = size_gcd(piece, shape.dims[dim]);
  }
  if (!sizes_add_up(r, dim))
    return op_error(op, "operands do not add up to the result's %s in dimension %d",
                    size_text(r->program, r->out->dims[dim]), dim);
  Factors factors = rule_factors(r, r->out, 1U << dim);
  int factor = size_symbols(r->out->dims[dim]) ? WHOLE : rule_factor(r, piece, 0);
  for (int tensor = 0; tensor <= count; tensor++) {
    rule_map_leading(r, tensor, factors);
    map_pieces(r, tensor, dim, factor);
  }
  if (size_symbols(r->out->dims[dim])) {
    map_variable_piece(r, dim);
  } else if (count > 1 && count <= MOST_SPLICED_PIECES) {
    int place = rule_moved_factor(r, dim);
    for (int64_t i = 0, at = 0; i < count; at += size_constant(r->shapes[i++].dims[dim]))
      rule_map_window(r, (int)i, dim, place, strided_window(-at, 1), COMBINE_SUM);
  }
  r->rule.jointly = UINT32_MAX;
  return true;
}

static bool fold_concatenate(Builder *b, Op op, Value *results) {
  Shape shape = result_shape(b, op, 0);
  int dim = attr_dim(op, shape.rank), count = 0;
  g_autofree Value *pieces = g_new(Value, operand_count(op));
  for (int i = 0; i < operand_count(op); i++)
    if (operand_shape(b, op, i).dims[dim])
      pieces[count++] = operand(op, i);
  if (count == 1)
    results[0] = pieces[0];
  else if (count > 1 && count < operand_count(op))
    results[0] = result(rebuild_op(b, op, pieces, count, &shape), 0);
  return results[0].ptr;
}

static void gradient_concatenate(Pullback *p) {
  Builder *b = p->b;
  int dim = attr_dim(p->op, rank_of(p->dy[0]));
  int64_t fixed = 0;        // the sizes of the pieces so far,
  Value varying = NO_VALUE; // in two parts
  for (int i = 0; i < operand_count(p->op); i++) {
    Size size = primal_shape(p, i).dims[dim];
    if (!varying.ptr) {
      p->dx[i] = build_slice(b, p->dy[0], dim, fixed, size);
    } else {
      Value start = plus(b, varying, index_constant(b, fixed));
      p->dx[i] = build_picked(b, p->dy[0], dim, plus(b, build_counting(b, size), start));
    }
    if (size_symbols(size))
      varying = plus(b, varying, build_size(b, SHARDC_I64, size));
    else
      fixed += size;
  }
}

// The size of each piece, if they are equal and fill whole vectors: then a loop selects the piece.
static Extent common_piece(Body *body, Op op, int dim) {
  const DimSharding *sharding = input_layout(body, op)->dims[dim];
  for (int i = 1; i < operand_count(op); i++)
    if (value_layout(body->program, operand(op, i))->dims[dim] != sharding)
      return NULL;
  Extent piece = dim_extent(body->program, sharding);
  return piece->constant > 0 && piece->constant % 16 == 0 ? piece : NULL;
}

static Scalar concatenate_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op);
  int dim = attr_dim(op, layout->rank);
  Coordinates coordinates = position_split(body, position, layout, around_each(1U << dim));
  Position along = coordinates.at[dim];
  Extent piece = common_piece(body, op, dim);
  if (piece)
    coordinates.at[dim] = position_take(body, &along, piece);
  Scalar index = position_offset(body, along), value = NULL, start = integer(body, I64, 0);
  for (int i = 0; i < operand_count(op); i++) {
    Scalar inside;
    if (piece) {
      inside = compare_with(body, EQ, index, i);
    } else {
      Extent size =
          dims_extent(body->program, value_layout(body->program, operand(op, i)), 1U << dim);
      Scalar within = binary(body, S_SUB, index, start);
      inside = compare(body, ULT, within, extent_value(body, size));
      coordinates.at[dim] = digit(body, within, size);
      start = binary(body, S_ADD, start, extent_value(body, size));
    }
    Scalar x = element(body, operand(op, i), coordinates_join(body, &coordinates),
                       both(body, guard, inside));
    value = value ? choose(body, inside, x, value) : x;
  }
  return value;
}

// The lists of an spmd.concatenate_slices have at most MAX_RANK entries, so that attr_ints reads
// them.
static bool describe_concatenate_slices(RuleBuilder *r, Op op) {
  int count = r->rule.operands, dim = attr_dim(op, r->out->rank);
  Ints starts = attr_ints(op, "starts"), steps = attr_ints(op, "steps"),
       sizes = attr_ints(op, "sizes");
  if (r->program->stage > STAGE_PROPAGATED || count == 0 || count > MAX_RANK)
    return op_error(op, "takes 1 to %d operands, and stands only before collectives are inserted",
                    MAX_RANK);
  if (!expect_like_input(r) || !expect_dim(r, attr_int(op, "dim", 0), r->out->rank) ||
      !expect_list(r, "starts", count) || !expect_list(r, "steps", count) ||
      !expect_list(r, "sizes", count))
    return false;
  Size total = 0, piece = 0;
  for (int i = 0; i < count; i++) {
    Shape shape = *r->out;
    Size whole = shape.dims[dim] = r->shapes[i].dims[dim];
    double last = (double)starts.at[i] + ((double)sizes.at[i] - 1) * (double)steps.at[i];
    if (!expect_shape(r, i, shape))
      return false;
    if (size_symbols(whole) || sizes.at[i] < 1 || !steps.at[i] ||
        ABS((double)steps.at[i]) > (double)whole || starts.at[i] < 0 || starts.at[i] >= whole ||
        last < 0 || last >= (double)whole)
      return op_error(op, "has a slice that does not lie within operand %d", i);
    total += sizes.at[i];
    piece = steps.at[i] == 1 ? size_gcd(size_gcd(size_gcd(whole, sizes.at[i]), starts.at[i]), piece)
                             : 1;
  }
  if (total != r->out->dims[dim])
    return op_error(op, "has slices that do not add up to the result");
  Factors factors = rule_factors(r, r->out, 1U << dim);
  int factor = rule_factor(r, piece, 0), place = rule_moved_factor(r, dim);
  for (int tensor = 0; tensor <= count; tensor++) {
    rule_map_leading(r, tensor, factors);
    map_pieces(r, tensor, dim, factor);
  }
  for (int64_t i = 0, at = 0; i < count; at += sizes.at[i++]) {
    SlidingWindow window = strided_window(starts.at[i] - at * steps.at[i], steps.at[i]);
    window.only = (Span){at, sizes.at[i]};
    rule_map_window(r, (int)i, dim, place, window, COMBINE_SUM);
  }
  r->rule.jointly = UINT32_MAX;
  return true;
}

const OpInfo concatenate_ops[] = {
    {OP_CONCATENATE, 0, LOWER_GENERATED, describe_concatenate, .fold = fold_concatenate,
     .gradient = gradient_concatenate, GENERATOR(ROLE_INDEX, 2, .element = concatenate_element)},
    {OP_CONCATENATE_SLICES, 0, LOWER_NEVER, describe_concatenate_slices},
    {0},
};
