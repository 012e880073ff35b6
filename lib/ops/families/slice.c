// The op that takes evenly spaced elements of each dimension.
#include "lib/ir/symbols.h"
#include "lib/kernel/body.h"
#include "lib/ops/equation.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/match.h"
#include "lib/ops/slicing.h"
#include "lib/sharding/layouts.h"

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
                    : plus(b, with_integer(b, OP_MUL, build_counting(b, count), step), first);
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

static void set_slice_window(Program *program, Op op, int index G_GNUC_UNUSED, int dim,
                             SlidingWindow window, int64_t high G_GNUC_UNUSED) {
  set_list_entry(program, op, "start", dim, -window.low);
  set_list_entry(program, op, "step", dim, window.stride);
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
  Value offset = minus(b, build_counting(b, whole), first_place(b, whole, start));
  Value stride = index_constant(b, step);
  Value is_hit = compared(b, build_binary(b, OP_REM, offset, stride), "eq", 0);
  return build_picked(b, x, dim,
                      build_where(b, is_hit, over(b, offset, stride), index_constant(b, -1)));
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
  Scalar first =
      start < 0 ? binary(body, S_ADD, whole, integer(body, I64, start)) : integer(body, I64, start);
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

const OpInfo slice_ops[] = {
    {OP_SLICE, TRAIT_REARRANGES, LOWER_GENERATED, describe_slice, .split = split_slice,
     .set_window = set_slice_window, .localize = localize_slice, .fold = fold_slice,
     .gradient = gradient_slice, GENERATOR(ROLE_INDEX, .element = slice_element)},
    {0},
};
