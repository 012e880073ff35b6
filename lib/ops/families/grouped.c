// Products in which each row picks its own matrix, as the tokens of a mixture of experts do.
#include "lib/ops/grouped.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/magnitude.h"
#include "lib/ops/match.h"
#include "lib/sharding/layouts.h"

// Binds the two factors and the result. The letters are r for rows and g for groups.
static bool bind_product(RuleBuilder *r, Op op, Letters *letters) {
  bool is_outer =
      op_kind(op) == OP_GROUPED_OUTER || (op_kind(op) == OP_RAGGED_DOT && r->out->rank == 3);
  const char *weights = attr_flag(op, "transposed") ? "gnk" : "gkn";
  DType type = r->shapes[0].type;
  if (type == SHARDC_I1)
    return op_error(op, "does not take i1");
  Letter *groups = &letters->at['g'];
  if (is_outer && r->out->rank == 3) { // no operand has them
    groups->size = r->out->dims[0];
    groups->factor = rule_factor(r, groups->size, groups->flags);
    groups->is_bound = true;
  }
  return expect_shape(r, 1, shape_retyped(r->shapes[1], type)) && expect_index(r, GROUPS_OPERAND) &&
         bind_term(r, letters, 0, "rk") && bind_term(r, letters, 1, is_outer ? "rn" : weights) &&
         bind_term(r, letters, 3, is_outer ? "gkn" : "rn") &&
         (r->out->type == dtype_computed(type) || expect_shape(r, 3, shape_retyped(*r->out, type)));
}

static bool describe_grouped(RuleBuilder *r, Op op) {
  Letters letters = {0};
  letters.at['r'].flags = FACTOR_TRAVELS;
  letters.at['g'].flags =
      FACTOR_CONTIGUOUS | FACTOR_DESTINATION | (attr_flag(op, "interior") ? FACTOR_UNSUMMED : 0);
  if (!bind_product(r, op, &letters) || !bind_term(r, &letters, GROUPS_OPERAND, "r"))
    return false;
  if (size_symbols(letters.at['g'].size))
    return op_error(op, "needs a fixed number of groups");
  // A row meets one group, and not all of them.
  r->rule.flops = 2 * attr_float(op, "load", 1) / (double)MAX(letters.at['g'].size, 1);
  r->rule.travel_bytes = attr_int(op, "travel", 0) * dtype_bytes(r->shapes[0].type);
  r->rule.separately = 3;
  return true;
}

static bool describe_ragged_dot(RuleBuilder *r, Op op) {
  Letters letters = {0};
  if (r->program->stage != STAGE_LOCALIZED)
    return op_error(op, "stands only in a module that is localized");
  if (!bind_product(r, op, &letters))
    return false;
  r->rule.flops = 2 * attr_float(op, "load", 1) / (double)MAX(letters.at['g'].size, 1);
  return expect_shape(r, 2, (Shape){SHARDC_I32, 1, {letters.at['g'].size}});
}

static Size group_count(Program *program, Op op) {
  return shape_of(program, group_matrices(op)).dims[0];
}

static Domain group_domain(Program *program, Op op, int index) {
  return (Domain){index == GROUPS_OPERAND ? group_count(program, op) : 0};
}

static RowGroups groups_of(Op op) {
  return (RowGroups){operand(op, GROUPS_OPERAND), attr_flag(op, "sorted")};
}

// A product of no terms has no rows to route.
static bool expand_empty(Builder *b, Op op, Value *results) {
  Shape lhs = operand_shape(b, op, 0), rhs = operand_shape(b, op, 1);
  if (shape_elements(&lhs) && shape_elements(&rhs) && group_count(b->program, op))
    return false;
  results[0] = build_full(b, result_shape(b, op, 0), 0);
  return true;
}

// Every group multiplies every row, with zeros in place of the other groups' rows.
static bool decompose_grouped(Builder *b, Op op, Value *results) {
  Value x = operand(op, 0), groups = operand(op, GROUPS_OPERAND);
  Shape rows = shape_of(b->program, x), spread = {rows.type, 3, {rows.dims[0], 1, rows.dims[1]}};
  Value each = build_iota(b, (Shape){dtype_of(groups), 2, {group_count(b->program, op), 1}}, 0);
  Value own = build_compare(b, "eq", build_aligned(b, groups, "r", "rgk"), each);
  x = kept_where(b, own, build_reshape(b, x, spread));
  const char *equation = op_kind(op) == OP_GROUPED_OUTER ? "rgk,rn->gkn"
                         : attr_flag(op, "transposed")   ? "rgk,gnk->rn"
                                                         : "rgk,gkn->rn";
  results[0] = build_einsum(b, equation, x, operand(op, 1), dtype_of(result(op, 0)));
  return true;
}

// ---- Folds

static bool transposes_each_matrix(Op transpose) {
  return transpose.ptr && attr_ints(transpose, "dims").at[0] == 0 &&
         attr_ints(transpose, "dims").at[1] == 2;
}

static bool fold_grouped_matmul(Builder *b, Op op, Value *results) {
  Op transpose = plain_producer(operand(op, 1), OP_TRANSPOSE);
  if (!transposes_each_matrix(transpose))
    return false;
  results[0] =
      build_grouped_matmul(b, operand(op, 0), operand(transpose, 0), !attr_flag(op, "transposed"),
                           groups_of(op), dtype_of(result(op, 0)));
  return true;
}

static bool fold_grouped_outer(Builder *b, Op op, Value *results G_GNUC_UNUSED) {
  Op transpose = plain_user(result(op, 0), OP_TRANSPOSE);
  if (!transposes_each_matrix(transpose))
    return false;
  Value swapped = build_grouped_outer(b, operand(op, 1), operand(op, 0), groups_of(op),
                                      group_count(b->program, op), dtype_of(result(op, 0)));
  replace_op(transpose, &swapped);
  return true;
}

// ---- Gradients

static void gradient_grouped_matmul(Pullback *p) {
  Value x = operand(p->op, 0);
  DType type = dtype_of(x);
  Value dy = build_cast(p->b, p->dy[0], type);
  bool is_transposed = attr_flag(p->op, "transposed");
  RowGroups groups = groups_of(p->op);
  p->dx[0] = build_grouped_matmul(p->b, dy, operand(p->op, 1), !is_transposed, groups, type);
  p->dx[1] = build_grouped_outer(p->b, is_transposed ? dy : x, is_transposed ? x : dy, groups,
                                 group_count(p->b->program, p->op), type);
}

static void gradient_grouped_outer(Pullback *p) {
  DType type = dtype_of(operand(p->op, 0));
  Value dy = build_cast(p->b, p->dy[0], type);
  for (int i = 0; i < 2; i++)
    p->dx[i] =
        build_grouped_matmul(p->b, operand(p->op, 1 - i), dy, i == 0, groups_of(p->op), type);
}

// ---- Localization

// Each row's place among this rank's `count` groups. Padding and other ranks' rows get `count`.
static Value build_own_groups(const LocalOp *l, const DimSharding *groups, Size count) {
  Builder *b = l->b;
  Value indices = shift_indices(l, operand(l->op, GROUPS_OPERAND), groups);
  Value end = dim_is_even(groups) ? build_integer(b, SHARDC_I64, count)
                                  : own_span(l->positions, &groups->parts[0]).count;
  Value is_own = both_masks(b, compared(b, indices, "ge", 0),
                            build_compare(b, "lt", indices, build_cast(b, end, dtype_of(indices))));
  is_own = both_masks(b, is_own, own_mask(l->positions, l->layouts[0]->dims[0]));
  return build_where(b, is_own, build_cast(b, indices, SHARDC_I32),
                     build_integer(b, SHARDC_I32, count));
}

// Along an axis that shards the groups and not the rows, each rank multiplies only some of its
// rows.
static double own_load(const LocalOp *l, const DimSharding *groups) {
  double load = attr_float(l->op, "load", 1);
  EACH_PART (part, groups)
    for (int i = 0; i < part->axes.count; i++)
      if (!layout_uses_axis(l->layouts[GROUPS_OPERAND], part->axes.axes[i]))
        load /= part->axes.axes[i].size;
  return load;
}

// XLA and PyTorch take one run of rows for each group, so the rank sorts its own rows.
static void localize_grouped(LocalOp *l) {
  Builder *b = l->b;
  Op op = l->op;
  bool is_outer = op_kind(op) == OP_GROUPED_OUTER;
  Shape shape = result_shape(b, op, 0), first = operand_shape(b, op, 0);
  Size count = group_count(b->program, op);
  if (count == 0 || shape_elements(&shape) == 0 || shape_elements(&first) == 0) {
    l->results[0] = build_full(b, shape, 0);
    return;
  }
  const DimSharding *sharding = l->layouts[is_outer ? 3 : 1]->dims[0];
  Value groups = build_own_groups(l, sharding, count), order = NO_VALUE;
  Value x = operand(op, 0), y = operand(op, 1);
  Value columns = is_outer ? NO_VALUE : own_mask(l->positions, l->layouts[0]->dims[1]);
  if (columns.ptr) {
    x = kept_where(b, columns, x);
    y = kept_where(b, build_along(b, columns, attr_flag(op, "transposed") ? 2 : 1, 3), y);
  }
  if (!attr_flag(op, "sorted") || !dim_is_whole(sharding) || !dim_is_even(l->layouts[0]->dims[0])) {
    order = build(b, OP_ARGSORT, VALUES(groups), shape_of(b->program, groups), NO_ATTRS);
    x = build_take(b, x, 0, order);
    y = is_outer ? build_take(b, y, 0, order) : y;
  }
  Value product = build(b, OP_RAGGED_DOT, VALUES(x, y, build_counts(b, groups, count)), shape,
                        ATTRS(same_attr(op, "transposed"),
                              {"load", float_attr(b->program->context, own_load(l, sharding))}));
  if (!is_outer && order.ptr)
    product = build_take(b, product, 0, build_inverse_order(b, order));
  if (!is_outer && !attr_flag(op, "interior"))
    product =
        kept_where(b, build_along(b, compared(b, groups, "lt", (double)count), 0, 2), product);
  l->results[0] = product;
}

#define GROUPED                                                                                    \
  TRAIT_WIDENS, LOWER_RUNTIME, describe_grouped, .passes_sum = other_factor_is_finite,             \
      .domain = group_domain, .expand = expand_empty, .decompose = decompose_grouped,              \
      .localize = localize_grouped

const OpInfo grouped_ops[] = {
    {OP_GROUPED_MATMUL, GROUPED, .fold = fold_grouped_matmul, .gradient = gradient_grouped_matmul},
    {OP_GROUPED_OUTER, GROUPED, .fold = fold_grouped_outer, .gradient = gradient_grouped_outer},
    {OP_RAGGED_DOT, .describe = describe_ragged_dot},
    {0},
};
