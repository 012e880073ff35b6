// The running sum, product, maximum or minimum, and its steps along a sharded dimension.
//
// The ranks share only their totals. For the running sum of [1, 2 | 3, 4 | 5] on three ranks:
//
//   scan_totals   [3 | 7 | 5]
//   all_gather    [3, 7, 5] on every rank
//   scan          [3, 10, 15]
//   scan_finish   [1, 3 | 3 + 3, 3 + 7 | 10 + 5]
#include "lib/kernel/accumulation.h"
#include "lib/ops/equation.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/sharding/assignment.h"
#include "lib/sharding/layouts.h"

static int scanned_dim(Op op) {
  return attr_dim(op, rank_of(operand(op, 0)));
}

static Combiner scan_combiner(Op op) {
  return combiner_parse(attr_string(op, "kind"));
}

// Maps the first operand and the result.
static bool describe_scanned(RuleBuilder *r, int flags, Factors *factors) {
  const Shape *input = &r->shapes[0];
  if (!expect_choice(r, "kind", "sum product max min") || !expect_combinable(r) ||
      !expect_dim(r, attr_int(r->op, "dim", 0), input->rank) ||
      !expect_shape(r, r->rule.operands, *input))
    return false;
  *factors = rule_factors(r, input, 0);
  rule_flag(r, factors->at[scanned_dim(r->op)], flags);
  rule_map_leading(r, 0, *factors);
  rule_map_leading(r, r->rule.operands, *factors);
  return true;
}

static bool describe_scan(RuleBuilder *r, Op op) {
  r->rule.separately = attr_is(op, "kind", "sum");
  r->rule.statistic_bytes = dtype_bytes(dtype_computed(r->shapes[0].type));
  return describe_scanned(r, FACTOR_STATISTIC | FACTOR_CONTIGUOUS, &(Factors){0});
}

// The steps along a sharded dimension

// One element for each rank that shares the dimension.
static Part shares_of(const DimSharding *sharding) {
  return (Part){axes_ranks(&sharding->parts[0].axes), sharding->parts[0].axes};
}

static const Layout *totals_layout(Program *program, const Layout *input, int dim) {
  Layout totals = *input;
  Part shares = shares_of(input->dims[dim]);
  totals.type = dtype_computed(input->type);
  totals.dims[dim] = dim_from_parts(program, &shares, 1);
  return intern_layout(program, &totals);
}

// A step with the attributes of `scan`. Its layout is given, so a pending sum stays pending.
static Value build_step(Builder *b, OpKind kind, Op scan, const Value *operands, int count,
                        const Layout *layout) {
  Attr attrs[] = {same_attr(scan, "kind"), same_attr(scan, "dim"), same_attr(scan, "reverse")};
  Value step =
      build(b, kind, operands, count, layout_shape(layout), attrs, kind == OP_SCAN_TOTALS ? 2 : 3);
  set_result_layouts(b->program, defining_op(step), &layout);
  return step;
}

static bool split_scan(Builder *b, Op op, Value *results) {
  Program *program = b->program;
  Value x = operand(op, 0);
  int dim = scanned_dim(op);
  const Layout *input = value_layout(program, x), *own = totals_layout(program, input, dim);
  Layout whole = *own;
  whole.dims[dim] = whole_dim(program, dim_size(own->dims[dim]));
  const Layout *gathered = intern_layout(program, &whole);
  Value totals =
      build_reshard(b, build_step(b, OP_SCAN_TOTALS, op, VALUES(x), own), gathered,
                    "scan runs along a sharded dimension, so the ranks share their totals");
  totals = build_step(b, OP_SCAN, op, VALUES(totals), gathered);
  results[0] = build_step(b, OP_SCAN_FINISH, op, VALUES(x, totals), input);
  return true;
}

// No rule can say that the result's size is the number of ranks.
static bool verify_scan_totals(Program *program, Op op) {
  const Layout *input = value_layout(program, operand(op, 0));
  Combiner combiner = scan_combiner(op);
  int64_t dim = attr_int(op, "dim", 0);
  if (combiner == COMBINE_NONE || combiner_takes_records(combiner) || dim < -input->rank ||
      dim >= input->rank || input->dims[scanned_dim(op)]->count != 1)
    return op_error(op, "needs the `kind` of a scan, and a `dim` of which a rank holds one run");
  return value_layout(program, result(op, 0)) == totals_layout(program, input, scanned_dim(op)) ||
         op_error(op, "must give one total for each rank that shares `dim`");
}

static bool describe_scan_finish(RuleBuilder *r, Op op) {
  Factors factors;
  if (!describe_scanned(r, FACTOR_CONTIGUOUS, &factors))
    return false;
  int dim = scanned_dim(op);
  Shape totals = shape_retyped(r->shapes[0], dtype_computed(r->shapes[0].type));
  if (r->shapes[1].rank == totals.rank)
    totals.dims[dim] = r->shapes[1].dims[dim];
  if (!expect_shape(r, 1, totals))
    return false;
  factors.at[dim] = WHOLE;
  rule_map_leading(r, 1, factors);
  r->rule.jointly = attr_is(op, "kind", "sum") ? 3 : 0;
  return true;
}

// Localization

// The operand in its computed type, with the combiner's identity in its padding.
static Value masked_terms(const LocalOp *l) {
  Builder *b = l->b;
  const Layout *input = l->layouts[0];
  int dim = scanned_dim(l->op);
  Value x = build_cast(b, operand(l->op, 0), dtype_computed(input->type));
  Value held = own_mask(l->positions, input->dims[dim]);
  return held.ptr ? build_where(b, build_along(b, held, dim, input->rank), x,
                                build_identity(b, scan_combiner(l->op), dtype_of(x)))
                  : x;
}

static void localize_scan_totals(LocalOp *l) {
  l->results[0] = build_reduce(l->b, attr_string(l->op, "kind"), masked_terms(l),
                               1U << scanned_dim(l->op), true);
}

static Value build_combined(Builder *b, Combiner combiner, Value x, Value y) {
  static const OpKind kinds[] = {[COMBINE_SUM] = OP_ADD,
                                 [COMBINE_PRODUCT] = OP_MUL,
                                 [COMBINE_MAX] = OP_MAX,
                                 [COMBINE_MIN] = OP_MIN};
  if (dtype_of(x) == SHARDC_I1)
    return build_binary(b, combiner == COMBINE_MAX ? OP_OR : OP_AND, x, y);
  return build_binary(b, kinds[combiner], x, y);
}

static void localize_scan_finish(LocalOp *l) {
  Builder *b = l->b;
  Op op = l->op;
  int dim = scanned_dim(op);
  bool reverse = attr_flag(op, "reverse");
  Value x = masked_terms(l), totals = operand(op, 1);
  Shape shape = shape_of(b->program, x);
  Value running =
      build(b, OP_SCAN, VALUES(x), shape,
            ATTRS(same_attr(op, "kind"), same_attr(op, "dim"), same_attr(op, "reverse")));
  Value own = own_position(l->positions, &l->layouts[0]->dims[dim]->parts[0].axes);
  Value previous = reverse ? with_integer(b, OP_MIN, with_integer(b, OP_ADD, own, 1),
                                          operand_shape(b, op, 1).dims[dim] - 1)
                           : with_integer(b, OP_MAX, with_integer(b, OP_SUB, own, 1), 0);
  Value carry = build_where(b, build_compare(b, "eq", previous, own),
                            build_identity(b, scan_combiner(op), shape.type),
                            build_take(b, totals, dim, previous));
  carry = build_reshape(b, carry, shape_reduced(shape, 1U << dim, true));
  l->results[0] =
      build_cast(b, build_combined(b, scan_combiner(op), carry, running), l->layouts[0]->type);
}

// Gradients

// Scans x along the op's dimension, in its direction or `against` it.
static Value scanned(const Pullback *p, const char *kind, Value x, bool against) {
  return build(p->b, OP_SCAN, VALUES(x), shape_of(p->b->program, x),
               ATTRS(text_attr(p->b, "kind", kind), same_attr(p->op, "dim"),
                     {"reverse",
                      flag_attr(p->b->program->context, attr_flag(p->op, "reverse") != against)}));
}

// A factor takes part in the later products that have no other zero.
static Value running_product_gradient(const Pullback *p) {
  Builder *b = p->b;
  Multiplicand own = multiplicand_of(b, operand(p->op, 0));
  Value zeros = scanned(p, "sum", own.is_zero, false);
  Value terms = times(b, widened(b, p->dy[0]), scanned(p, "product", own.nonzero, false));
  Value if_nonzero = scanned(p, "sum", kept_where(b, compared(b, zeros, "eq", 0), terms), true);
  Value if_zero = scanned(p, "sum", kept_where(b, compared(b, zeros, "eq", 1), terms), true);
  return build_where(b, compared(b, own.is_zero, "eq", 1), if_zero,
                     over(b, if_nonzero, own.nonzero));
}

// Each running extremum comes from the latest element that equalled it.
static Value running_extremum_gradient(const Pullback *p) {
  Builder *b = p->b;
  Shape shape = primal_shape(p, 0);
  int dim = attr_dim(p->op, shape.rank);
  bool reverse = attr_flag(p->op, "reverse");
  Value leads = build_compare(b, "eq", operand(p->op, 0), result(p->op, 0));
  Value places = build_where(b, leads, build_iota(b, shape_retyped(shape, SHARDC_I64), dim),
                             build_integer(b, SHARDC_I64, reverse ? INT64_MAX : -1));
  Value sources = scanned(p, reverse ? "min" : "max", places, false);

  Equation equation = {2};
  for (int i = 0; i < shape.rank; i++) {
    equation.output[i] = equation.inputs[1][i] = (char)('a' + i);
    equation.inputs[0][i] = (char)(i == dim ? 'z' : 'a' + i);
  }
  return build_scatter(b, "sum", &equation, build_full(b, shape, 0), p->dy[0], VALUES(sources),
                       "drop");
}

static void gradient_scan(Pullback *p) {
  Value dx = attr_is(p->op, "kind", "sum")       ? scanned(p, "sum", p->dy[0], true)
             : attr_is(p->op, "kind", "product") ? running_product_gradient(p)
                                                 : running_extremum_gradient(p);
  p->dx[0] = build_cast(p->b, dx, dtype_of(operand(p->op, 0)));
}

// Generated code

static void scan_totals_root(Body *body, Op op) {
  Reduced reduced = reduce_over(body, op, 1U << scanned_dim(op));
  store_result(body, 0, ITEM_NEST, reduced.item, NULL,
               accumulate_by_kind(body, op, S_REDUCE, &reduced));
}

// Combines the running value with the total of the shares that come before this rank's.
static Scalar with_carry(Body *body, Op op, const Reduced *reduced, Scalar running) {
  const Layout *totals = value_layout(body->program, operand(op, 1));
  int dim = scanned_dim(op);
  Part shares = shares_of(reduced->layout->dims[dim]);
  Extent count = dim_extent(body->program, totals->dims[dim]);
  Scalar previous =
      binary_with(body, S_ADD, part_start(body, &shares), attr_flag(op, "reverse") ? 1 : -1);
  Scalar exists = compare(body, ULT, previous, extent_value(body, count));
  Coordinates at =
      position_interleave(body, reduced->item, digit(body, previous, count), totals, 1U << dim, 0);
  Scalar carry = element(body, operand(op, 1), coordinates_join(body, &at), exists);
  Opcode opcode = combining_opcode(attr_string(op, "kind"), totals->type);
  return binary(body, opcode, choose(body, exists, carry, identity_of(body, opcode, carry)),
                running);
}

static void scan_root(Body *body, Op op) {
  Reduced reduced = reduce_over(body, op, 1U << scanned_dim(op));
  if (attr_flag(op, "reverse"))
    reduced.along = position_reversed(body, reduced.along);
  body->ordered = true;
  Scalar running = accumulate_by_kind(body, op, S_SCAN, &reduced);
  if (op_kind(op) == OP_SCAN_FINISH)
    running = with_carry(body, op, &reduced, running);
  store_result(body, 0, reduced.nest, reduced_position(body, &reduced), NULL,
               round_to(body, dtype_of(result(op, 0)), running));
}

const OpInfo scan_ops[] = {
    {OP_SCAN, 0, LOWER_GENERATED, describe_scan, .split = split_scan, .gradient = gradient_scan,
     GENERATOR(ROLE_ROOT, 1, .root = scan_root)},
    {OP_SCAN_TOTALS, TRAIT_WIDENS, LOWER_GENERATED, .verify = verify_scan_totals,
     .localize = localize_scan_totals, GENERATOR(ROLE_ROOT, 1, .root = scan_totals_root)},
    {OP_SCAN_FINISH, 0, LOWER_GENERATED, describe_scan_finish, .localize = localize_scan_finish,
     GENERATOR(ROLE_ROOT, 2, .root = scan_root)},
    {0},
};
