// Ops that take a part of a dimension or add to one: slice, concatenate and pad.
#include "lib/ir/symbols.h"
#include "lib/kernel/body.h"
#include "lib/ops/equation.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/match.h"
#include "lib/sharding/layouts.h"

static bool expect_like_input(RuleBuilder *r) {
  int result = r->rule.operands;
  if (r->out->rank != r->shapes[0].rank)
    return op_error(r->op, "result must have the operand's rank, %d", r->shapes[0].rank);
  return expect_shape(r, result, shape_retyped(*r->out, r->shapes[0].type));
}

static void map_parallel(RuleBuilder *r, int tensor, int dim) {
  int factor = rule_factor(r, r->out->dims[dim], 0);
  rule_map(r, tensor, dim, factor);
  rule_map(r, r->rule.operands, dim, factor);
}

// Maps a dimension that consists of equal pieces, each sharded by `factor`: [q | k | v] is (3, f).
static void map_pieces(RuleBuilder *r, int tensor, int dim, int factor) {
  Size size = r->shapes[tensor].dims[dim];
  if (factor == WHOLE || size == 0)
    return;
  rule_map_whole(r, tensor, dim, size_divide(size, r->factors[factor].size));
  rule_map(r, tensor, dim, factor);
}

static Value counting(Builder *b, Size size) {
  return build_iota(b, (Shape){SHARDC_I64, 1, {size}}, 0);
}

static Value index_constant(Builder *b, int64_t value) {
  return build_integer(b, SHARDC_I64, value);
}

// The elements of x at `places` along `dim`, and zeros where there is none. This serves where a
// slice's or a pad's attributes cannot, as when an offset varies with a size.
static Value picked(Builder *b, Value x, int dim, Value places) {
  Equation equation = lookup_along(rank_of(x), dim);
  return build_gather(b, equation_text(b->program, &equation), x, VALUES(places), "zero");
}

static Scalar index_plus(Body *body, Scalar index, int64_t distance) {
  return binary(body, S_ADD, index, integer(body, I64, distance));
}

// Slice

static bool slice_fits(const Program *program, Size size, Size taken, int64_t start, int64_t step) {
  int64_t at[MAX_SYMBOLS];
  for (unsigned i = 0; symbol_corner(program, size_symbols(size | taken), i, at); i++) {
    int64_t whole = size_evaluate(size, at), count = size_evaluate(taken, at);
    int64_t first = start < 0 ? start + whole : start;
    if (first < 0 || first > whole || count > (whole - first + step - 1) / step)
      return false;
  }
  return true;
}

// The only dimension that a slice changes, if it takes one row, or a fixed number of rows from a
// variable one; otherwise -1.
static int looked_up_dim(const Shape *from, const Shape *to) {
  for (int dim = 0; dim < from->rank; dim++) {
    Shape rows = *from;
    Size count = rows.dims[dim] = to->dims[dim];
    bool is_few = size_symbols(from->dims[dim]) ? count > 0 && !size_symbols(count)
                                                : count == 1 && from->dims[dim] > 1;
    if (is_few && same_dims(&rows, to))
      return dim;
  }
  return -1;
}

static bool describe_slice(RuleBuilder *r, Op op) {
  const Shape *input = &r->shapes[0];
  if (!expect_like_input(r) || !expect_list(r, "start", input->rank) ||
      !expect_list(r, "step", input->rank))
    return false;
  Ints starts = attr_ints(op, "start"), steps = attr_ints(op, "step");
  for (int dim = 0; dim < input->rank; dim++) {
    Size size = input->dims[dim], taken = r->out->dims[dim];
    int64_t start = starts.at[dim], step = steps.count ? steps.at[dim] : 1;
    if (step < 1 || !slice_fits(r->program, size, taken, start, step))
      return op_error(op,
                      "dimension %d: %s elements from %" G_GINT64_FORMAT " by %" G_GINT64_FORMAT
                      " do not lie within %s",
                      dim, size_text(r->program, taken), start, step, size_text(r->program, size));
    if (size == taken) {
      map_parallel(r, 0, dim);
      continue;
    }
    if (step == 1 && taken != 0 && !size_symbols(size | taken)) {
      int factor = rule_factor(r, size_gcd(size_gcd(size, taken), ABS(start)), 0);
      map_pieces(r, 0, dim, factor);
      map_pieces(r, 1, dim, factor);
    }
    int place = rule_moved_factor(r, dim);
    if (start < 0 && size_symbols(size)) // no window starts at a variable place
      rule_flag(r, place, FACTOR_UNSHARDED);
    start += start < 0 ? size_max(r->program, size) : 0;
    rule_map_window(r, 0, dim, place, strided_window(start, taken == 1 ? 1 : step), COMBINE_SUM);
  }
  // Rows may also be looked up, as by a gather. Each then stays with its rank as a pending sum,
  // and goes from there to all ranks in one step. FACTOR_WINDOWED gives each rank one run of rows.
  int row_dim = looked_up_dim(input, r->out);
  if (row_dim >= 0 && input->type != SHARDC_I1)
    rule_map(r, 0, row_dim, rule_factor(r, input->dims[row_dim], FACTOR_WINDOWED));
  r->rule.separately = 1;
  return true;
}

// A negative start counts from the end of the dimension.
static Value first_place(Builder *b, Size whole, int64_t start) {
  if (start < 0 && size_symbols(whole))
    return with_integer(b, OP_ADD, build_size(b, SHARDC_I64, whole), start);
  return index_constant(b, start < 0 ? start + whole : start);
}

// The places start, start + step, ... of a dimension.
static Value sliced_places(Builder *b, Size whole, Size count, int64_t start, int64_t step) {
  Value first = first_place(b, whole, start);
  return count == 1 ? build_reshape(b, first, (Shape){SHARDC_I64, 1, {1}})
                    : plus(b, with_integer(b, OP_MUL, counting(b, count), step), first);
}

static bool split_slice(Builder *b, Op op, Value *results) {
  Shape from = operand_shape(b, op, 0), to = result_shape(b, op, 0);
  int dim = looked_up_dim(&from, &to);
  Value rows = sliced_places(b, from.dims[dim], to.dims[dim], attr_ints(op, "start").at[dim],
                             attr_flag(op, "step") ? attr_ints(op, "step").at[dim] : 1);
  Equation equation = lookup_along(from.rank, dim);
  results[0] =
      build_gather(b, equation_text(b->program, &equation), operand(op, 0), VALUES(rows), "clamp");
  set_result_layouts(b->program, defining_op(results[0]),
                     (const Layout *[]){value_layout(b->program, result(op, 0))});
  return true;
}

// Sets one entry of a list attribute, if the op has that list.
static void set_entry(Program *program, Op op, const char *name, int dim, int64_t value) {
  Ints list = attr_ints(op, name);
  list.at[dim] = value;
  if (list.count)
    set_attr(op, name, ints_attr(program->context, list.at, list.count));
}

static void set_slice_window(Program *program, Op op, int index G_GNUC_UNUSED, int dim,
                             SlidingWindow window, int64_t high G_GNUC_UNUSED) {
  set_entry(program, op, "start", dim, -window.low);
  set_entry(program, op, "step", dim, window.stride);
}

enum { MAX_OPERANDS = 3, MAX_OPS_TO_MATMUL = 6 };

static bool works_by_row(Op op) {
  return op_has(op, TRAIT_ELEMENTWISE) || op_kind(op) == OP_LAYER_NORM;
}

// Whether the op scales the rows of a spelled-out norm. A slice waits behind it until
// --spmd-recognize has made the norm one op, since it would hide the pattern.
static bool normalizes_rows(Program *program, Op op) {
  for (int i = 0; op_has(op, TRAIT_ELEMENTWISE) && i < operand_count(op); i++) {
    OpKind kind = op_kind(defining_op(operand(op, i)));
    Shape shape = shape_of(program, operand(op, i));
    if ((kind == OP_RSQRT || kind == OP_SQRT) && shape.rank && shape.dims[shape.rank - 1] == 1)
      return true;
  }
  return false;
}

static bool comes_from_matmul(Program *program, Value value, MlirBlock block, int steps) {
  Op op = defining_op(value);
  if (!op.ptr || is_annotated(op) || !mlirBlockEqual(parent_block(op), block) ||
      normalizes_rows(program, op))
    return false;
  for (int i = 0; steps > 0 && works_by_row(op) && i < operand_count(op); i++)
    if (comes_from_matmul(program, operand(op, i), block, steps - 1))
      return true;
  return op_kind(op) == OP_EINSUM;
}

// The dimension of an operand that becomes `dim` of the result, or a negative number.
static int source_dim(Program *program, Op op, int index, int dim) {
  if (op_kind(op) == OP_EINSUM) {
    Equation equation = equation_of(op);
    return term_find(equation.inputs[index], equation.output[dim]);
  }
  Shape shape = shape_of(program, operand(op, index));
  dim -= rank_of(result(op, 0)) - shape.rank;
  return dim >= 0 && shape.dims[dim] == 1 ? -1 : dim;
}

// Weights may be sharded along a batch dimension, as a pipeline's are. A slice would move them.
static bool is_batch_of_matmul(Program *program, Op op, int dim) {
  if (op_kind(op) != OP_EINSUM || program->mesh.ranks == 1)
    return false;
  Equation equation = equation_of(op);
  return is_batch_letter(&equation, equation.output[dim]);
}

// A model that takes only the last token's logits then multiplies only that row.
static bool slice_before_matmul(Builder *b, Op op, Value *results) {
  int dim = changed_row_dim(b->program, op);
  if (dim < 0 || attr_flag(op, "step") || !only_user(operand(op, 0)).ptr ||
      !comes_from_matmul(b->program, operand(op, 0), b->block, MAX_OPS_TO_MATMUL) ||
      operand_shape(b, op, 0).dims[dim] == 1)
    return false;
  Op producer = defining_op(operand(op, 0));
  if (is_batch_of_matmul(b->program, producer, dim))
    return false;
  Shape shape = result_shape(b, op, 0);
  Value operands[MAX_OPERANDS];
  for (int i = 0; i < operand_count(producer); i++) {
    int from = source_dim(b->program, producer, i, dim);
    operands[i] = operand(producer, i);
    if (from >= 0)
      operands[i] =
          build_slice(b, operands[i], from, attr_ints(op, "start").at[dim], shape.dims[dim]);
  }
  results[0] = result(rebuild_op(b, producer, operands, operand_count(producer), &shape), 0);
  return true;
}

typedef struct {
  Ints start, step;
} SliceWindow;

static SliceWindow window_of(Op slice) {
  SliceWindow window = {attr_ints(slice, "start"), attr_ints(slice, "step")};
  for (int dim = window.step.count; dim < window.start.count; dim++)
    window.step.at[dim] = 1;
  return window;
}

// Slices along different dimensions compose at any size; along the same one, at fixed sizes.
static bool slice_of_slice(Builder *b, Op op, Op inner, Value *results) {
  SliceWindow first = window_of(inner), second = window_of(op);
  Shape from = operand_shape(b, inner, 0);
  Shape middle = operand_shape(b, op, 0), to = result_shape(b, op, 0);
  for (int dim = 0; dim < to.rank; dim++) {
    if (middle.dims[dim] == to.dims[dim])
      continue;
    if (from.dims[dim] == middle.dims[dim]) {
      first.start.at[dim] = second.start.at[dim];
      first.step.at[dim] = second.step.at[dim];
      continue;
    }
    if (size_symbols(from.dims[dim] | middle.dims[dim] | to.dims[dim]) || to.dims[dim] < 1 ||
        first.start.at[dim] < 0 || second.start.at[dim] < 0)
      return false;
    first.start.at[dim] += second.start.at[dim] * first.step.at[dim];
    first.step.at[dim] = to.dims[dim] > 1 ? first.step.at[dim] * second.step.at[dim] : 1;
  }
  results[0] = build_window(b, operand(inner, 0), first.start.at, first.step.at, to);
  return true;
}

static Value slice_before_broadcast(Builder *b, Op op, Value x) {
  Shape to = result_shape(b, op, 0), small = to;
  Shape source = shape_aligned(shape_of(b->program, x), to.rank);
  SliceWindow window = window_of(op);
  for (int dim = 0; dim < to.rank; dim++)
    if (source.dims[dim] == 1) {
      small.dims[dim] = window.step.at[dim] = 1;
      window.start.at[dim] = 0;
    }
  return build_broadcast(
      b, build_window(b, build_reshape(b, x, source), window.start.at, window.step.at, small), to);
}

// Each slice of a concatenation walks along its operands. The bound keeps all those walks linear.
enum { MAX_SEARCHED_OPERANDS = 512 };

// The operand of the concatenation that the slice takes back out, if any.
static Value sliced_piece(Program *program, Op op, Op concatenate) {
  Shape to = shape_of(program, result(op, 0));
  int dim = attr_dim(concatenate, to.rank);
  SliceWindow window = window_of(op);
  int64_t start = 0;
  int searched = MIN(operand_count(concatenate), MAX_SEARCHED_OPERANDS);
  for (int i = 0; i < searched && window.step.at[dim] == 1; i++) {
    Shape piece = shape_of(program, operand(concatenate, i));
    if (start == window.start.at[dim] && same_dims(&piece, &to))
      return operand(concatenate, i);
    if (size_symbols(piece.dims[dim]))
      break;
    start += piece.dims[dim];
  }
  return NO_VALUE;
}

static bool fold_slice(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0);
  Shape from = shape_of(b->program, x), to = result_shape(b, op, 0);
  Op inner = plain_producer(x, OP_SLICE), broadcast = plain_producer(x, OP_BROADCAST);
  Op concatenate = plain_producer(x, OP_CONCATENATE);
  if (same_dims(&from, &to))
    results[0] = x;
  else if (inner.ptr && only_user(x).ptr)
    return slice_of_slice(b, op, inner, results);
  else if (broadcast.ptr)
    results[0] = slice_before_broadcast(b, op, operand(broadcast, 0));
  else if (concatenate.ptr)
    results[0] = sliced_piece(b->program, op, concatenate);
  return results[0].ptr || slice_before_matmul(b, op, results);
}

// Puts the elements of x at start, start + step, ... of a dimension of zeros.
static Value spread(Builder *b, Value x, int dim, Size whole, int64_t start, int64_t step) {
  Shape shape = shape_of(b->program, x);
  Size count = shape.dims[dim];
  if (!size_symbols(count)) { // --spmd-add-pieces adds a scatter to a sum without its zeros
    Equation equation = lookup_along(shape.rank, dim);
    shape.dims[dim] = whole;
    Value places = sliced_places(b, whole, count, start, step);
    return build_scatter(b, "sum", &equation, build_full(b, shape, 0), x, VALUES(places), "drop");
  }
  Value offset = minus(b, counting(b, whole), first_place(b, whole, start));
  Value stride = index_constant(b, step);
  Value is_hit = compared(b, build_binary(b, OP_REM, offset, stride), "eq", 0);
  return picked(b, x, dim, build_where(b, is_hit, over(b, offset, stride), index_constant(b, -1)));
}

static void gradient_slice(Pullback *p) {
  Builder *b = p->b;
  Value dx = p->dy[0];
  Shape whole = primal_shape(p, 0), part = shape_of(b->program, dx);
  Ints starts = attr_ints(p->op, "start"), steps = attr_ints(p->op, "step");
  int64_t low[MAX_RANK] = {0}, high[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
  bool pads = false;
  for (int dim = 0; dim < whole.rank; dim++) {
    Size size = whole.dims[dim], taken = part.dims[dim];
    int64_t start = starts.at[dim], step = steps.count ? steps.at[dim] : 1;
    if (size == taken)
      continue;
    if (size_symbols(size | taken) &&
        !(step == 1 && start >= 0 && stay_equally_apart(b->program, size, taken))) {
      dx = spread(b, dx, dim, size, start, step);
      continue;
    }
    int64_t count = size_max(b->program, taken);
    gaps[dim] = count > 1 ? step - 1 : 0;
    low[dim] = start < 0 ? start + size : start;
    high[dim] = size_max(b->program, size) - low[dim] - count - (count - 1) * gaps[dim];
    pads = true;
  }
  p->dx[0] = pads ? build_pad(b, dx, scalar_like(b, dx, 0), low, high, gaps, whole) : dx;
}

static Scalar local_start(Body *body, const DimSharding *sharding, int64_t start) {
  Scalar whole = whole_size(body, sharding);
  Scalar first = start < 0 ? index_plus(body, whole, start) : integer(body, I64, start);
  if (!dim_is_sharded(sharding))
    return first;
  Scalar local = extent_value(body, dim_extent(body->program, sharding));
  return binary(body, S_UDIV, binary(body, S_MUL, first, local),
                binary_with(body, S_UMAX, whole, 1));
}

static Scalar slice_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op), *input = input_layout(body, op);
  Ints start = attr_ints(op, "start"), step = attr_ints(op, "step");
  unsigned mask = differing_dims(layout, input);
  Coordinates coordinates = position_split(body, position, layout, around_each(mask));
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(mask >> dim & 1))
      continue;
    Scalar index = binary(body, S_MUL, position_offset(body, coordinates.at[dim]),
                          integer(body, I64, step.count ? step.at[dim] : 1));
    index = binary(body, S_ADD, index, local_start(body, input->dims[dim], start.at[dim]));
    coordinates.at[dim] = digit(body, index, dim_extent(body->program, input->dims[dim]));
  }
  return input_at(body, op, &coordinates, guard);
}

// A slice of a sharded dimension takes whole pieces, which each rank holds the same share of.
static void localize_slice(LocalOp *l) {
  Ints start = attr_ints(l->op, "start");
  for (int dim = 0; dim < start.count; dim++) {
    const DimSharding *sharding = l->layouts[0]->dims[dim];
    Size whole = dim_size(sharding);
    int64_t first = start.at[dim] < 0 ? start.at[dim] + whole : start.at[dim];
    int64_t piece = size_gcd(whole, first);
    start.at[dim] = first ? first / piece * padded_size(sharding) / (whole / piece) : 0;
  }
  set_attr(l->op, "start", ints_attr(l->b->program->context, start.at, start.count));
  // Statistics that no collective combines need not be packed into a record.
  Op concatenate = plain_producer(operand(l->op, 0), OP_CONCATENATE);
  if (concatenate.ptr)
    l->results[0] = sliced_piece(l->b->program, l->op, concatenate);
}

// Concatenate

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
      p->dx[i] = picked(b, p->dy[0], dim, plus(b, counting(b, size), start));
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

// Pad

static bool pad_fits(const Program *program, Size size, Size padded, int64_t edges,
                     int64_t interior) {
  int64_t at[MAX_SYMBOLS];
  for (unsigned i = 0; symbol_corner(program, size_symbols(size | padded), i, at); i++) {
    int64_t count = size_evaluate(size, at);
    double between = (double)MAX(count - 1, 0) * (double)interior;
    if ((double)(size_evaluate(padded, at) - count - edges) != between)
      return false;
  }
  return interior >= 0;
}

static bool describe_pad(RuleBuilder *r, Op op) {
  const Shape *input = &r->shapes[0];
  if (!expect_like_input(r) || !expect_shape(r, 1, (Shape){input->type}) ||
      !expect_list(r, "low", input->rank) || !expect_list(r, "high", input->rank) ||
      !expect_list(r, "interior", input->rank))
    return false;
  Ints low = attr_ints(op, "low"), high = attr_ints(op, "high"), gaps = attr_ints(op, "interior");
  for (int dim = 0; dim < input->rank; dim++) {
    if (!pad_fits(r->program, input->dims[dim], r->out->dims[dim], low.at[dim] + high.at[dim],
                  gaps.at[dim]))
      return op_error(op, "dimension %d: padding %s does not give %s", dim,
                      size_text(r->program, input->dims[dim]),
                      size_text(r->program, r->out->dims[dim]));
    if (!low.at[dim] && !high.at[dim] && !gaps.at[dim])
      map_parallel(r, 0, dim);
    else
      rule_map_window(
          r, 0, dim, rule_moved_factor(r, dim),
          (SlidingWindow){1, 1, 1, input->dims[dim] > 1 ? gaps.at[dim] + 1 : 1, low.at[dim]},
          COMBINE_SUM);
  }
  r->rule.jointly = 3;
  r->rule.padding_operand = 1;
  return true;
}

static void set_pad_window(Program *program, Op op, int index G_GNUC_UNUSED, int dim,
                           SlidingWindow window, int64_t high) {
  set_entry(program, op, "low", dim, window.low);
  set_entry(program, op, "high", dim, high);
  set_entry(program, op, "interior", dim, window.input_dilation - 1);
}

static bool fold_pad(Builder *b, Op op, Value *results) {
  Shape from = operand_shape(b, op, 0), to = result_shape(b, op, 0);
  results[0] = operand(op, 0);
  return !padded_dims(op) && same_dims(&from, &to);
}

static void gradient_pad(Pullback *p) {
  Builder *b = p->b;
  Shape inner = primal_shape(p, 0), outer = shape_of(b->program, p->dy[0]);
  Ints low = attr_ints(p->op, "low"), high = attr_ints(p->op, "high");
  Ints steps = attr_ints(p->op, "interior");
  Value dx = p->dy[0];
  for (int dim = 0; dim < inner.rank; dim++) {
    steps.at[dim]++;
    if (low.at[dim] >= 0 && high.at[dim] >= 0)
      continue;
    Shape shape = shape_of(b->program, dx);
    if (size_symbols(shape.dims[dim] | inner.dims[dim])
            ? steps.at[dim] == 1
            : inner.dims[dim] * steps.at[dim] + MIN(low.at[dim], 0) + MIN(high.at[dim], 0) >=
                  steps.at[dim]) {
      // The opposite pad restores what was cropped, as zeros.
      int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0}, gaps[MAX_RANK] = {0};
      before[dim] = -low.at[dim];
      after[dim] = -high.at[dim];
      shape.dims[dim] =
          steps.at[dim] == 1 ? inner.dims[dim] : shape.dims[dim] + before[dim] + after[dim];
      dx = build_pad(b, dx, scalar_like(b, dx, 0), before, after, gaps, shape);
      low.at[dim] = 0;
      continue;
    }
    Value places = times(b, counting(b, inner.dims[dim]), index_constant(b, steps.at[dim]));
    dx = picked(b, dx, dim, plus(b, places, index_constant(b, low.at[dim])));
    low.at[dim] = 0;
    steps.at[dim] = 1;
  }
  p->dx[0] = build_window(b, dx, low.at, steps.at, inner);
  if (p->wanted[1]) {
    Value inside = build_full(b, shape_retyped(inner, SHARDC_I1), 0);
    outer.type = SHARDC_I1;
    Op is_filler = rebuild_op(b, p->op, VALUES(inside, build_scalar(b, SHARDC_I1, 1)), &outer);
    p->dx[1] =
        build_unbroadcast(b, kept_where(b, result(is_filler, 0), p->dy[0]), primal_shape(p, 1));
  }
}

static Scalar pad_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *layout = result_layout(body, op), *input = input_layout(body, op);
  Ints low = attr_ints(op, "low"), gap = attr_ints(op, "interior");
  unsigned mask = padded_dims(op);
  Coordinates coordinates = position_split(body, position, layout, around_each(mask));
  Scalar inside = NULL;
  for (int dim = 0; dim < layout->rank; dim++) {
    if (!(mask >> dim & 1))
      continue;
    Scalar index = index_plus(body, position_offset(body, coordinates.at[dim]), -low.at[dim]);
    if (gap.count && gap.at[dim]) {
      Scalar period = integer(body, I64, gap.at[dim] + 1);
      inside = both(body, inside, compare_with(body, EQ, binary(body, S_UREM, index, period), 0));
      index = binary(body, S_UDIV, index, period);
    }
    Extent size = dim_extent(body->program, input->dims[dim]);
    inside = both(body, inside, compare(body, ULT, index, extent_value(body, size)));
    coordinates.at[dim] = digit(body, index, size);
  }
  return choose(body, inside, input_at(body, op, &coordinates, both(body, guard, inside)),
                element(body, operand(op, 1), NULL, guard));
}

const OpInfo slice_ops[] = {
    {OP_SLICE, TRAIT_REARRANGES, LOWER_GENERATED, describe_slice, .split = split_slice,
     .set_window = set_slice_window, .localize = localize_slice, .fold = fold_slice,
     .gradient = gradient_slice, GENERATOR(ROLE_INDEX, .element = slice_element)},
    {OP_CONCATENATE, 0, LOWER_GENERATED, describe_concatenate, .fold = fold_concatenate,
     .gradient = gradient_concatenate, GENERATOR(ROLE_INDEX, 2, .element = concatenate_element)},
    {OP_CONCATENATE_SLICES, 0, LOWER_NEVER, describe_concatenate_slices},
    {OP_PAD, 0, LOWER_GENERATED, describe_pad, .set_window = set_pad_window, .fold = fold_pad,
     .gradient = gradient_pad, GENERATOR(ROLE_INDEX, 1, .element = pad_element)},
    {0},
};
