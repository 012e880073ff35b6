// Ops that read or write by index: gather, scatter, and embedding with its backward op.
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/lookup.h"
#include "lib/ops/match.h"
#include "lib/ops/stacked_rows.h"

#include <math.h>

static bool expect_something_to_clamp(RuleBuilder *r, Size size) {
  return size_min(r->program, size) > 0 || !attr_is(r->op, "out_of_range", "clamp") ||
         op_error(r->op, "cannot clamp an index into an empty dimension");
}

// Binds the input and the index tensors, which start at operand `first_index`.
static bool bind_lookup(RuleBuilder *r, const Equation *equation, Letters *letters,
                        int first_index) {
  int indices = r->rule.operands - first_index, looked_up = 0;
  if (equation->count != indices + 1)
    return op_error(r->op, "has %d index tensors, but its equation has %d", indices,
                    equation->count - 1);
  for (const char *letter = equation->inputs[0]; *letter; letter++) {
    if (!term_has(equation->output, *letter)) {
      letters->at[(int)*letter].flags = FACTOR_CONTIGUOUS;
      looked_up++;
    }
  }
  if (looked_up != indices || indices == 0)
    return op_error(r->op, "looks up %d dimensions with %d index tensors", looked_up, indices);
  if (!bind_term(r, letters, 0, equation->inputs[0]))
    return false;
  for (const char *letter = equation->inputs[0]; *letter; letter++)
    if (!term_has(equation->output, *letter) &&
        !expect_something_to_clamp(r, letters->at[(int)*letter].size))
      return false;
  for (int i = 0; i < indices; i++) {
    const char *term = equation->inputs[i + 1];
    if (dtype_is_float(r->shapes[first_index + i].type) ||
        r->shapes[first_index + i].type == SHARDC_I1)
      return op_error(r->op, "operand %d must hold integers", first_index + i);
    if (strspn(term, equation->output) != strlen(term))
      return op_error(r->op, "index term \"%s\" has a letter that \"%s\" lacks", term,
                      equation->output);
    if (!bind_term(r, letters, first_index + i, term))
      return false;
  }
  return true;
}

static bool describe_gather(RuleBuilder *r, Op op) {
  Equation equation;
  Letters letters = {0};
  DType type = r->shapes[0].type;
  r->rule.combiner = type == SHARDC_I1 ? COMBINE_MAX : COMBINE_SUM;
  r->rule.separately = !attr_is(op, "out_of_range", "fill");
  return expect_choice(r, "out_of_range", "error zero clamp fill") &&
         (r->rule.separately || expect_float(r, 0)) && read_equation(r, &equation) &&
         bind_lookup(r, &equation, &letters, 1) &&
         bind_term(r, &letters, r->rule.operands, equation.output) &&
         expect_shape(r, r->rule.operands, shape_retyped(*r->out, type));
}

static Value nan_unless(Builder *b, Value condition, Value value) {
  return build_where(b, condition, value, scalar_like(b, value, NAN));
}

static bool expand_gather(Builder *b, Op op, Value *results) {
  if (!attr_is(op, "out_of_range", "fill"))
    return false;
  Equation equation = equation_of(op);
  Shape input = operand_shape(b, op, 0);
  Value indices[MAX_TERMS], valid = build_scalar(b, SHARDC_I1, 1);
  int count = 0;
  for (int dim = 0; dim < input.rank; dim++) {
    if (term_has(equation.output, equation.inputs[0][dim]))
      continue;
    indices[count] = operand(op, count + 1);
    Value in_range = indices_in_range(b, indices[count++], input.dims[dim]);
    valid = build_binary(b, OP_AND, valid,
                         build_aligned(b, in_range, equation.inputs[count], equation.output));
  }
  results[0] = nan_unless(
      b, valid,
      build_gather(b, attr_string(op, "equation"), operand(op, 0), indices, count, "zero"));
  return true;
}

static bool describe_scatter(RuleBuilder *r, Op op) {
  Equation equation;
  Letters letters = {0};
  if (!expect_choice(r, "kind", "set sum product max min") ||
      !expect_choice(r, "out_of_range", "error drop clamp") || !read_equation(r, &equation))
    return false;
  bool is_sum = attr_is(op, "kind", "sum");
  if (r->shapes[0].type == SHARDC_I1 && (is_sum || attr_is(op, "kind", "product")))
    return op_error(op, "takes i1 only for set, max and min");
  // Any update may land anywhere along the looked-up dimensions, so each rank sees them all.
  // Only onto zeros may each add up its own, and leave the sum pending.
  bool adds_terms = is_sum && is_zeros(operand(op, 0));
  for (const char *letter = equation.output; *letter && !adds_terms; letter++)
    letters.at[(int)*letter].is_whole = !term_has(equation.inputs[0], *letter);
  r->rule.jointly = is_sum || attr_is(op, "kind", "set") ? 3 : 0;
  return bind_lookup(r, &equation, &letters, 2) && bind_term(r, &letters, 1, equation.output) &&
         expect_shape(r, 1, shape_retyped(r->shapes[1], r->shapes[0].type)) &&
         expect_shape(r, r->rule.operands, r->shapes[0]) &&
         bind_term(r, &letters, r->rule.operands, equation.inputs[0]);
}

// Operand 1 holds the indices. `rows` is their shape with the table's width appended.
static bool describe_table(RuleBuilder *r, int table, int rows) {
  const Shape *shape = &r->shapes[table], *indices = &r->shapes[1];
  if (shape->rank != 2 || indices->rank == MAX_RANK)
    return op_error(r->op, "needs a table of rank 2 and indices of rank below %d", MAX_RANK);
  if (!expect_float(r, table) || !expect_index(r, 1) ||
      !expect_something_to_clamp(r, shape->dims[0]) ||
      !expect_shape(r, rows, shape_appended(shape_retyped(*indices, shape->type), shape->dims[1])))
    return false;
  int64_t padding = attr_int(r->op, "padding_idx", 0);
  if (padding < 0 || (padding > 0 && padding >= size_max(r->program, shape->dims[0])))
    return op_error(r->op, "padding_idx %" G_GINT64_FORMAT " is not a row of the table", padding);
  Factors of_table = rule_factors(r, shape, 0), of_rows = rule_factors(r, indices, 0);
  rule_flag(r, of_table.at[0], FACTOR_CONTIGUOUS);
  rule_map_leading(r, 1, of_rows);
  of_rows.at[of_rows.rank++] = of_table.at[1];
  rule_map_leading(r, rows, of_rows);
  rule_map_leading(r, table, of_table);
  if (table > rows && table < r->rule.operands) // the backward op's addend, and so its result too
    rule_map_leading(r, table + 1, of_table);
  return true;
}

static bool describe_embedding(RuleBuilder *r, Op op) {
  r->rule.separately = !attr_is(op, "out_of_range", "fill");
  return expect_choice(r, "out_of_range", "error zero clamp fill") && describe_table(r, 0, 2);
}

static bool describe_embedding_backward(RuleBuilder *r, Op op) {
  bool has_addend = r->rule.operands == 3;
  if (has_addend && r->program->stage < STAGE_PARTITIONED)
    return op_error(op, "takes an addend only after partitioning");
  r->rule.separately = 1;
  return expect_choice(r, "out_of_range", "error drop clamp") &&
         (!has_addend || expect_shape(r, 2, *r->out)) && describe_table(r, 2, 0);
}

// The kernels know only "error", and passing over a bad index.
static bool expand_table_lookup(Builder *b, Op op, Value *results) {
  bool clamps = attr_is(op, "out_of_range", "clamp"), is_forward = op_kind(op) == OP_EMBEDDING;
  if (!clamps && !attr_is(op, "out_of_range", "fill"))
    return false;
  Size rows = shape_of(b->program, is_forward ? operand(op, 0) : result(op, 0)).dims[0];
  Value indices = clamps ? clamp_indices(b, operand(op, 1), rows) : operand(op, 1);
  results[0] = build(b, op_kind(op), VALUES(operand(op, 0), indices), result_shape(b, op, 0),
                     ATTRS(same_attr(op, "padding_idx"),
                           text_attr(b, "out_of_range", is_forward ? "zero" : "drop")));
  if (!clamps) {
    Shape column = shape_appended(shape_of(b->program, indices), 1);
    results[0] =
        nan_unless(b, build_reshape(b, indices_in_range(b, indices, rows), column), results[0]);
  }
  return true;
}

static bool decompose_embedding_backward(Builder *b, Op op, Value *results) {
  Shape table = result_shape(b, op, 0);
  Shape wide = shape_retyped(table, wide_type(result(op, 0)));
  Value grad = build_cast(b, operand(op, 0), wide.type), indices = operand(op, 1);
  Equation equation = {2, {"zy"}};
  for (int dim = 0; dim < rank_of(indices); dim++)
    equation.inputs[1][dim] = equation.output[dim] = (char)('a' + dim);
  term_append(equation.output, 'y');
  if (attr_flag(op, "padding_idx")) {
    Value column = build_reshape(b, indices, shape_appended(shape_of(b->program, indices), 1));
    Value padding = build_integer(b, SHARDC_I64, attr_int(op, "padding_idx", 0));
    grad =
        dropped_where(b, build_compare(b, "eq", build_cast(b, column, SHARDC_I64), padding), grad);
  }
  Value start = operand_count(op) > 2 ? widened(b, operand(op, 2)) : build_full(b, wide, 0);
  Value sum = build(b, OP_SCATTER, VALUES(start, grad, indices), wide,
                    ATTRS(text_attr(b, "kind", "sum"),
                          text_attr(b, "equation", equation_text(b->program, &equation)),
                          same_attr(op, "out_of_range")));
  results[0] = build_cast(b, sum, table.type);
  return true;
}

// The last operands index the dimensions that the output lacks.
static Domain lookup_domain(Program *program, Op op, int index) {
  Equation equation = equation_of(op);
  int next = operand_count(op) - (equation.count - 1);
  for (int dim = 0; equation.inputs[0][dim]; dim++)
    if (!term_has(equation.output, equation.inputs[0][dim]) && next++ == index)
      return index_domain(program, operand(op, 0), dim);
  return (Domain){0};
}

static Domain table_domain(Program *program, Op op, int index) {
  Value table = op_kind(op) == OP_EMBEDDING ? operand(op, 0) : result(op, 0);
  return index == 1 ? index_domain(program, table, 0) : (Domain){0};
}

// Folds: a lookup with only one position to choose from, as in `x.take(0, axis=-1)` on a dimension
// of size 1, moves no element, and would only hide the ops around it from other folds.

// Whether every index is the scalar 0, into a dimension of size 1. If so, `kept` names the other
// dimensions of the first operand, and `shape` has their sizes.
static bool has_no_choice(Program *program, Op op, const Equation *equation, Term kept,
                          Shape *shape) {
  Shape input = shape_of(program, operand(op, 0));
  int next = operand_count(op) - (equation->count - 1);
  unsigned looked_up = 0;
  for (int dim = 0; dim < input.rank; dim++) {
    char letter = equation->inputs[0][dim];
    if (term_has(equation->output, letter)) {
      term_append(kept, letter);
      continue;
    }
    Value index = operand(op, next++);
    double number;
    if (input.dims[dim] != 1 || rank_of(index) || !plain_producer(index, OP_CONSTANT).ptr ||
        !is_uniform_constant(index, &number) || number != 0)
      return false;
    looked_up |= 1U << dim;
  }
  *shape = shape_reduced(input, looked_up, false);
  return strlen(kept) == strlen(equation->output); // or several updates land on each element
}

static bool fold_gather(Builder *b, Op op, Value *results) {
  Equation equation = equation_of(op);
  Term kept = "";
  Shape shape;
  results[0] =
      has_no_choice(b->program, op, &equation, kept, &shape)
          ? build_aligned(b, build_reshape(b, operand(op, 0), shape), kept, equation.output)
          : invariant_row(b, op);
  return results[0].ptr;
}

static bool fold_scatter(Builder *b, Op op, Value *results) {
  Equation equation = equation_of(op);
  Term kept = "";
  Shape shape;
  bool sets = attr_is(op, "kind", "set");
  if (!(sets || attr_is(op, "kind", "sum")) ||
      !has_no_choice(b->program, op, &equation, kept, &shape))
    return false;
  Value updates = build_aligned(b, operand(op, 1), equation.output, equation.inputs[0]);
  results[0] = sets ? updates : plus(b, operand(op, 0), updates);
  return true;
}

// Gradients

// The `out_of_range` of the op that undoes a lookup or a scatter. `ignoring` is its word for
// passing over an index.
static MlirAttribute reversed_range_policy(Op op, const char *ignoring) {
  const char *policy = attr_string(op, "out_of_range");
  bool keeps = !policy || !strcmp(policy, "error") || !strcmp(policy, "clamp");
  return keeps ? attr(op, "out_of_range") : string_attr(mlirOperationGetContext(op), ignoring);
}

// Puts the op's index operands after the `count` operands at hand. Returns the new count.
static int append_indices(Op op, Value *operands, int count) {
  for (int i = op_kind(op) == OP_SCATTER ? 2 : 1; i < operand_count(op); i++)
    operands[count++] = operand(op, i);
  return count;
}

// A scatter, and a gather, by the op's own equation and indices.
static Value scattered(const Pullback *p, const char *kind, Value input, Value updates) {
  Value operands[MAX_TERMS + 1] = {input, updates};
  int count = append_indices(p->op, operands, 2);
  return build(p->b, OP_SCATTER, operands, count, shape_of(p->b->program, input),
               ATTRS(text_attr(p->b, "kind", kind), same_attr(p->op, "equation"),
                     {"out_of_range", reversed_range_policy(p->op, "drop")}));
}

static Value gathered(const Pullback *p, Value input) {
  Value operands[MAX_TERMS] = {input};
  int count = append_indices(p->op, operands, 1);
  return build(
      p->b, OP_GATHER, operands, count, shape_retyped(primal_shape(p, 1), dtype_of(input)),
      ATTRS(same_attr(p->op, "equation"), {"out_of_range", reversed_range_policy(p->op, "zero")}));
}

static void gradient_gather(Pullback *p) {
  p->dx[0] = scattered(p, "sum", build_full(p->b, primal_shape(p, 0), 0), p->dy[0]);
}

// A different number for each element.
static Value serial_numbers(Builder *b, Shape shape) {
  shape.type = SHARDC_I64;
  Value numbers = build_full(b, shape, 0);
  for (int dim = 0; dim < shape.rank; dim++) {
    Value bound = build_integer(b, SHARDC_I64, size_max(b->program, shape.dims[dim]));
    numbers = plus(b, times(b, numbers, bound), build_iota(b, shape, dim));
  }
  return numbers;
}

// Of several updates to one element only the last shows.
static void overwrite_gradient(Pullback *p) {
  Builder *b = p->b;
  p->dx[0] = scattered(p, "set", p->dy[0], build_full(b, primal_shape(p, 1), 0));
  p->dx[1] = gathered(p, p->dy[0]);
  if (!updates_may_collide(b->program, p->op))
    return;
  Value numbers = serial_numbers(b, primal_shape(p, 1));
  Value blank = build_full(b, shape_retyped(primal_shape(p, 0), SHARDC_I64), 0);
  Value shows = build_compare(b, "eq", numbers, gathered(p, scattered(p, "set", blank, numbers)));
  p->dx[1] = kept_where(b, shows, p->dx[1]);
}

static void scattered_product_gradient(Pullback *p) {
  Builder *b = p->b;
  Multiplicand input = multiplicand_of(b, operand(p->op, 0)),
               update = multiplicand_of(b, operand(p->op, 1));
  Multiplicand all = {scattered(p, "sum", input.is_zero, update.is_zero),
                      scattered(p, "product", input.nonzero, update.nonzero)};
  Multiplicand at_updates = {gathered(p, all.is_zero), gathered(p, all.nonzero)};
  Value dy = widened(b, p->dy[0]);
  p->dx[0] = times(b, dy, product_of_others(b, all, input));
  p->dx[1] = times(b, gathered(p, dy), product_of_others(b, at_updates, update));
}

static void scattered_extremum_gradient(Pullback *p) {
  Builder *b = p->b;
  Value best = result(p->op, 0);
  Value input_wins = equal_indicator(b, operand(p->op, 0), best);
  Value update_wins = equal_indicator(b, operand(p->op, 1), gathered(p, best));
  Value share = over(b, widened(b, p->dy[0]), scattered(p, "sum", input_wins, update_wins));
  p->dx[0] = times(b, input_wins, share);
  p->dx[1] = times(b, update_wins, gathered(p, share));
}

static void gradient_scatter(Pullback *p) {
  if (attr_is(p->op, "kind", "sum")) {
    p->dx[0] = p->dy[0];
    p->dx[1] = gathered(p, p->dy[0]);
  } else if (attr_is(p->op, "kind", "set")) {
    overwrite_gradient(p);
  } else if (attr_is(p->op, "kind", "product")) {
    scattered_product_gradient(p);
  } else {
    scattered_extremum_gradient(p);
  }
  for (int i = 0; i < 2; i++)
    p->dx[i] = build_cast(p->b, p->dx[i], dtype_of(p->dy[0]));
}

static void gradient_embedding(Pullback *p) {
  p->dx[0] =
      build(p->b, OP_EMBEDDING_BACKWARD, VALUES(p->dy[0], operand(p->op, 1)), primal_shape(p, 0),
            ATTRS(same_attr(p->op, "padding_idx"),
                  {"out_of_range", reversed_range_policy(p->op, "drop")}));
}

static void gradient_embedding_backward(Pullback *p) {
  Builder *b = p->b;
  Value table = p->dy[0];
  Shape shape = shape_of(b->program, table), rows = primal_shape(p, 0);
  if (attr_flag(p->op, "padding_idx")) {
    Value row = build_iota(b, (Shape){SHARDC_I64, 2, {shape.dims[0], 1}}, 0);
    Value padding = build_integer(b, SHARDC_I64, attr_int(p->op, "padding_idx", 0));
    table = dropped_where(b, build_compare(b, "eq", row, padding), table);
  }
  Value found =
      build(b, OP_EMBEDDING, VALUES(table, operand(p->op, 1)), shape_retyped(rows, shape.type),
            ATTRS({"out_of_range", reversed_range_policy(p->op, "zero")}));
  p->dx[0] = build_cast(b, found, rows.type);
}

// Localization

static void localize_gather(LocalOp *l) {
  Equation equation = equation_of(l->op);
  Value operands[MAX_TERMS];
  copy_operands(l->op, operands);
  l->results[0] = build_local_gather(l, &equation, operands[0], l->layouts[0], operands + 1);
}

// An update that lands in the padding does no harm.
static void localize_scatter(LocalOp *l) {
  Equation equation = equation_of(l->op);
  mask_operand(l, 1, COMBINE_SUM);
  for (int dim = 0, next = 2; equation.inputs[0][dim]; dim++) {
    if (term_has(equation.output, equation.inputs[0][dim]))
      continue;
    Value indices = shift_indices(l, operand(l->op, next), l->layouts[0]->dims[dim]);
    mlirOperationSetOperand(l->op, next++, indices);
  }
  set_attr(l->op, "out_of_range", string_attr(l->b->program->context, "drop"));
}

static Value as_column(Builder *b, Value x) {
  return x.ptr ? build_reshape(b, x, shape_appended(shape_of(b->program, x), 1)) : x;
}

static void localize_embedding(LocalOp *l) {
  Builder *b = l->b;
  const DimSharding *rows = l->layouts[0]->dims[0];
  Shape shape = result_shape(b, l->op, 0);
  LocalIndices found = localize_indices(l, operand(l->op, 1), rows);
  Value elements =
      padded_size(rows)
          ? build(b, OP_EMBEDDING, VALUES(operand(l->op, 0), found.indices), shape, NO_ATTRS)
          : build_full(b, shape, 0);
  Value held = as_column(b, found.held);
  found.exists = same_value(found.exists, found.held) ? held : as_column(b, found.exists);
  found.held = held;
  l->results[0] = keep_held(l, elements, found);
}

static void localize_embedding_backward(LocalOp *l) {
  Builder *b = l->b;
  Op op = l->op;
  const DimSharding *rows = local_result_layout(l, 0)->dims[0];
  Shape shape = result_shape(b, op, 0);
  LocalIndices found = localize_indices(l, operand(op, 1), rows);
  if (attr_flag(op, "padding_idx")) {
    Value padding = build_integer(b, SHARDC_I64, attr_int(op, "padding_idx", 0));
    Value indices = build_cast(b, operand(op, 1), SHARDC_I64);
    found.held = both_masks(b, found.held, build_compare(b, "ne", indices, padding));
  }
  Value grad = mask_operand(l, 0, COMBINE_SUM);
  if (found.held.ptr)
    grad = kept_where(b, as_column(b, found.held), grad);
  Value table = padded_size(rows)
                    ? build(b, OP_EMBEDDING_BACKWARD, VALUES(grad, found.indices), shape, NO_ATTRS)
                    : build_full(b, shape, 0);
  l->results[0] = plus(b, optional_operand(op, 2), table);
}

// Generated code

static bool does_not_fill(Op op) {
  return !attr_is(op, "out_of_range", "fill");
}

// The letters of the equation's output, each with its coordinate.
typedef struct {
  Equation equation;
  Coordinates coordinates;
} LookupCoordinates;

static Position term_position(Body *body, const LookupCoordinates *lookup, const char *term) {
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
    return binary(body, S_UMIN, has_sign ? binary_with(body, S_MAX, index, 0) : index,
                  binary_with(body, S_SUB, bound, 1));
  if (!checks_indices(op))
    return index;
  return make_node(body, (ScalarNode){{index, guard, bound}, .opcode = S_CHECK, .type = I64});
}

// The position in the op's first operand. `held` becomes whether this rank has that element, and
// `exists` whether any has.
static Position look_up(Body *body, Op op, const LookupCoordinates *lookup, Scalar guard,
                        Scalar *held, Scalar *exists) {
  const Equation *equation = &lookup->equation;
  const Layout *input = input_layout(body, op);
  Position position = NULL;
  for (int dim = 0, term = 1; dim < input->rank; dim++) {
    int kept = term_find(equation->output, equation->inputs[0][dim]);
    if (kept >= 0) {
      position = position_join(body, position, lookup->coordinates.at[kept]);
      continue;
    }
    const DimSharding *sharding = input->dims[dim];
    Value indices = operand(op, operand_count(op) - equation->count + term);
    Scalar index =
        element(body, indices, term_position(body, lookup, equation->inputs[term++]), guard);
    index = resolve_index(body, op, index, dtype_is_signed(dtype_of(indices)),
                          whole_size(body, sharding), guard);
    if (!attr_is(op, "out_of_range", "clamp"))
      *exists = both(body, *exists, compare(body, ULT, index, whole_size(body, sharding)));
    if (dim_is_sharded(sharding))
      index = binary(body, S_SUB, index, part_start(body, &sharding->parts[0]));
    Extent size = dim_extent(body->program, sharding);
    if (!attr_is(op, "out_of_range", "clamp") || dim_is_sharded(sharding) ||
        !extent_is_fixed(size) || extent_is(size, 0))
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
  const Layout *layout = result_layout(body, op);
  LookupCoordinates lookup = {equation_of(op)};
  lookup.coordinates = position_split(body, position, layout, letter_boundaries(&lookup.equation));
  Scalar held = NULL, exists = NULL, filler = zero_element(body, layout->type);
  Position from = look_up(body, op, &lookup, guard, &held, &exists);
  if (layout->pending.count)
    filler = choose(body, exists, absent_element(body, layout->type), filler);
  return choose(body, held, element(body, operand(op, 0), from, both(body, guard, held)), filler);
}

// Updates that may collide run in order, within one item.
static void scatter_root(Body *body, Op op) {
  const Layout *updates = value_layout(body->program, operand(op, 1));
  if (extent_is(dims_extent(body->program, updates, ~0U), 0))
    return;
  LookupCoordinates lookup = {equation_of(op)};
  unsigned ordered = colliding_dims(body->program, op);
  Position item = item_position(body, dims_extent(body->program, updates, ~ordered));
  int nest = inner_nest(body, dims_extent(body->program, updates, ordered));
  lookup.coordinates = position_interleave(body, item, nest_position(body, nest), updates, ordered,
                                           letter_boundaries(&lookup.equation));
  body->ordered = !extent_is(body_nest(body, nest)->size, 1);
  body->columns = body->ordered && !(ordered >> (updates->rank - 1));

  Scalar held = NULL, exists = NULL;
  Position to = look_up(body, op, &lookup, NULL, &held, &exists);
  Scalar value = element(body, operand(op, 1), coordinates_join(body, &lookup.coordinates), NULL);
  if (!attr_is(op, "kind", "set")) {
    Opcode opcode = combining_opcode(attr_string(op, "kind"), updates->type);
    value = binary(body, opcode, load_result(body, 0, nest, to, held), value);
    value = round_to(body, updates->type, value);
  }
  store_result(body, 0, nest, to, held, value);
}

const OpInfo indexing_ops[] = {
    {OP_GATHER, TRAIT_SELECTS, LOWER_GENERATED, describe_gather, .expand = expand_gather,
     .localize = localize_gather, .fold = fold_gather, .gradient = gradient_gather,
     GENERATOR(ROLE_INDEX, 3, .element = gather_element, .accepts = does_not_fill),
     .domain = lookup_domain},
    {OP_SCATTER, 0, LOWER_GENERATED, describe_scatter, .localize = localize_scatter,
     .fold = fold_scatter, .gradient = gradient_scatter,
     GENERATOR(ROLE_UPDATE, 6, .root = scatter_root), .domain = lookup_domain},
    {OP_EMBEDDING, TRAIT_SELECTS, LOWER_RUNTIME, describe_embedding, .expand = expand_table_lookup,
     .localize = localize_embedding, .gradient = gradient_embedding, .domain = table_domain},
    {OP_EMBEDDING_BACKWARD, 0, LOWER_RUNTIME, describe_embedding_backward,
     .expand = expand_table_lookup, .decompose = decompose_embedding_backward,
     .localize = localize_embedding_backward, .gradient = gradient_embedding_backward,
     .overwrites = 1 << 2, .domain = table_domain},
    {0},
};
