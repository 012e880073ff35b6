// Ops that read or write by index: gather, scatter, and embedding with its backward op.
#include "lib/ops/lookup.h"

#include "lib/ops/families.h"
#include "lib/support/threshold.h"

#include <math.h>

Domain index_domain(Program *program, Value indexed, int dim) {
  return (Domain){.index_bound = size_max(program, shape_of(program, indexed).dims[dim])};
}

Value clamp_indices(Builder *b, Value indices, Size bound) {
  DType type = dtype_of(indices);
  Value last = build_with_scalar(b, OP_SUB, build_size(b, type, bound), 1);
  return build_binary(b, OP_MIN, build_with_scalar(b, OP_MAX, indices, 0), last);
}

Value indices_in_range(Builder *b, Value indices, Size bound) {
  Value wide = build_cast(b, indices, SHARDC_I64);
  return build_binary(b, OP_AND, build_compare(b, "ge", wide, build_integer(b, SHARDC_I64, 0)),
                      build_compare(b, "lt", wide, build_size(b, SHARDC_I64, bound)));
}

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
    if (r->shapes[first_index + i].type <= SHARDC_I1)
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
  return build_where(b, condition, value, build_scalar(b, dtype_of(value), NAN));
}

static bool expand_gather(Builder *b, Op op, Value *results) {
  if (!attr_is(op, "out_of_range", "fill"))
    return false;
  Equation equation = equation_of(op);
  Shape input = shape_of(b->program, operand(op, 0));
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

bool is_zeros(Value value) {
  for (Op op = defining_op(value); op.ptr; op = defining_op(value)) {
    OpKind kind = op_kind(op);
    if (!op_has(op, TRAIT_RESHARDS) && kind != OP_BROADCAST && kind != OP_RESHAPE &&
        kind != OP_CAST)
      break;
    intptr_t index = mlirOpResultGetResultNumber(value);
    value = operand(op, (int)index);
  }
  double number;
  return is_uniform_constant(value, &number) && number == 0;
}

static int64_t most_elements(Program *program, Value value) {
  Shape shape = shape_of(program, value);
  return size_max(program, shape_elements(&shape));
}

// Whether the indices are evenly spaced and distinct, as where a cache takes a run of positions.
static bool counts_up(Program *program, Value indices) {
  Op op = defining_op(indices);
  OpKind kind = op_kind(op);
  if (dtype_of(indices) != SHARDC_I32 && dtype_of(indices) != SHARDC_I64)
    return false;
  int64_t count = most_elements(program, indices);
  if (kind == OP_IOTA) {
    Shape shape = shape_of(program, indices);
    Shape others = shape_reduced(shape, 1U << attr_dim(op, shape.rank), false);
    return shape_elements(&others) == 1 && count <= threshold("narrow_index", INT32_MAX);
  }
  for (int i = 0; kind == OP_ADD && i < 2; i++)
    if (most_elements(program, operand(op, i)) == 1)
      return counts_up(program, operand(op, !i));
  double step;
  if (kind == OP_MUL && op_kind(defining_op(operand(op, 0))) == OP_IOTA &&
      is_uniform_constant(operand(op, 1), &step))
    return step != 0 && fabs(step) * (double)count <= INT32_MAX &&
           count == most_elements(program, operand(op, 0)) && counts_up(program, operand(op, 0));
  return (kind == OP_RESHAPE || kind == OP_CAST) && counts_up(program, operand(op, 0));
}

unsigned colliding_dims(Program *program, Op op) {
  Equation equation = equation_of(op);
  unsigned dims = 0;
  for (int dim = 0; equation.output[dim]; dim++)
    dims |= (unsigned)!term_has(equation.inputs[0], equation.output[dim]) << dim;
  for (int term = 1; term < equation.count && !attr_is(op, "out_of_range", "clamp"); term++)
    if (counts_up(program, operand(op, term + 1)))
      for (const char *letter = equation.inputs[term]; *letter; letter++)
        dims &= ~(1U << term_find(equation.output, *letter));
  return dims;
}

bool updates_may_collide(Program *program, Op op) {
  Shape updates = shape_of(program, operand(op, 1));
  Shape colliding = shape_reduced(updates, ~colliding_dims(program, op), false);
  return shape_elements(&colliding) != 1;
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
  results[0] =
      build(b, op_kind(op), VALUES(operand(op, 0), indices), shape_of(b->program, result(op, 0)),
            ATTRS(same_attr(op, "padding_idx"),
                  text_attr(b, "out_of_range", is_forward ? "zero" : "drop")));
  if (!clamps) {
    Shape column = shape_appended(shape_of(b->program, indices), 1);
    results[0] =
        nan_unless(b, build_reshape(b, indices_in_range(b, indices, rows), column), results[0]);
  }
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

const OpInfo lookup_ops[] = {
    {OP_GATHER, TRAIT_SELECTS, LOWER_GENERATED, describe_gather, .expand = expand_gather,
     .fold = fold_gather, .gradient = gradient_gather, .generator = &gather_generator,
     .domain = lookup_domain},
    {OP_SCATTER, 0, LOWER_GENERATED, describe_scatter, .fold = fold_scatter,
     .gradient = gradient_scatter, .generator = &scatter_generator, .domain = lookup_domain},
    {OP_EMBEDDING, TRAIT_SELECTS, LOWER_RUNTIME, describe_embedding, .expand = expand_table_lookup,
     .gradient = gradient_embedding, .domain = table_domain},
    {OP_EMBEDDING_BACKWARD, 0, LOWER_RUNTIME, describe_embedding_backward,
     .expand = expand_table_lookup, .gradient = gradient_embedding_backward, .overwrites = 1 << 2,
     .domain = table_domain},
    {0},
};
