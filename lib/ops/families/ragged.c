// Ops on the rows of each rank's share, which move rows between ranks as the data says.
#include "lib/ir/dialect.h"
#include "lib/kernel/body.h"
#include "lib/ops/families/families.h"
#include "lib/ops/localization.h"
#include "lib/ops/manual.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/notation.h"

static bool has_decided_shardings(Program *program, Op op) {
  return program->stage > STAGE_SOURCE || op_error(op, "stands only where shardings are decided");
}

// Whether two layouts agree in all but their first `a_skipped` and `b_skipped` dimensions.
static bool have_same_rows(const Layout *a, int a_skipped, const Layout *b, int b_skipped) {
  if (a->rank < a_skipped || a->rank - a_skipped != b->rank - b_skipped || a->type != b->type ||
      !axes_equal(&a->pending, &b->pending))
    return false;
  for (int dim = 0; dim < a->rank - a_skipped; dim++)
    if (a->dims[dim + a_skipped] != b->dims[dim + b_skipped])
      return false;
  return true;
}

static bool verify_ragged_all_to_all(Program *program, Op op) {
  AxisList axes = {0};
  if (!parse_axis_list(program, axes_attr_text(attr(op, "axes")), op_location(op), &axes))
    return false;
  const Layout *sizes = value_layout(program, operand(op, 1));
  int64_t members = axes_ranks(&axes);
  if (sizes->type != SHARDC_I32 ||
      layout_local_elements(sizes, largest_place(program)) != members * members)
    return op_error(op, "needs %d x %d sizes of i32 on each rank", (int)members, (int)members);
  return have_same_rows(value_layout(program, operand(op, 0)), 1,
                        value_layout(program, result(op, 0)), 1) ||
         op_error(op, "may change only the number of rows");
}

static bool verify_stacking(Program *program, Op op) {
  bool stacks = op_kind(op) == OP_STACK_SHARES;
  const Layout *flat = value_layout(program, tensor_of(op, !stacks));
  const Layout *stacked = value_layout(program, tensor_of(op, stacks));
  Place place = largest_place(program);
  return has_decided_shardings(program, op) &&
         ((have_same_rows(flat, 1, stacked, 2) && dim_local_size(stacked->dims[0], place) == 1 &&
           dim_local_size(stacked->dims[1], place) == dim_local_size(flat->dims[0], place)) ||
          op_error(op, "needs one block for each rank, as large as the largest share"));
}

static Scalar stacked_element(Body *body, Op op, Position position, Scalar guard) {
  const Layout *input = input_layout(body, op);
  Coordinates at = position_split(body, position, result_layout(body, op), 1U << 2);
  Extent rows = dim_extent(body->program, input->dims[0]);
  Scalar row = position_offset(body, at.at[1]);
  Scalar exists = compare(body, LT, row, extent_value(body, rows));
  at.at[1] = digit(body, row, rows);
  Scalar x = element(body, operand(op, 0), coordinates_join(body, &at), both(body, guard, exists));
  return choose(body, exists, x, zero_element(body, input->type));
}

static Scalar unstacked_element(Body *body, Op op, Position position, Scalar guard) {
  Coordinates at = position_split(body, position, result_layout(body, op), 1U << 1);
  at.at[0] = digit(body, position_offset(body, at.at[0]),
                   dim_extent(body->program, input_layout(body, op)->dims[1]));
  return element(body, operand(op, 0), coordinates_join(body, &at), guard);
}

// A padded share is already as large as the largest.
static void localize_stacking(LocalOp *l) {
  Value x = operand(l->op, 0);
  Value mask = own_mask(l->positions, l->layouts[0]->dims[0]);
  if (mask.ptr)
    x = kept_where(l->b, build_along(l->b, mask, 0, rank_of(x)), x);
  l->results[0] = build_reshape(l->b, x, result_shape(l->b, l->op, 0));
}

// The rows' gradients return by the same routes. A row that was not sent has none.
static void gradient_ragged_all_to_all(Pullback *p) {
  Builder *b = p->b;
  AxisList axes = group_axes(b->program, p->op);
  Shape shape = primal_shape(p, 0),
        square = {SHARDC_I32, 2, {axes_ranks(&axes), axes_ranks(&axes)}};
  Value sizes = build_reshape(b, operand(p->op, 1), square);
  Value returned =
      build(b, OP_RAGGED_ALL_TO_ALL, VALUES(p->dy[0], build_transpose(b, sizes, (int64_t[]){1, 0})),
            shape, ATTRS(same_attr(p->op, "axes"), same_attr(p->op, "balanced_rows")));
  Value sent =
      build_take(b, build_reduce(b, "sum", sizes, 1U << 1, false), 0, build_rank(b, &axes));
  Value was_sent =
      build_compare(b, "lt", build_iota(b, (Shape){SHARDC_I32, 1, {shape.dims[0]}}, 0), sent);
  p->dx[0] = kept_where(b, build_along(b, was_sent, 0, shape.rank), returned);
}

const OpInfo ragged_ops[] = {
    {OP_RAGGED_ALL_TO_ALL, TRAIT_SELECTS, LOWER_RUNTIME, .verify = verify_ragged_all_to_all,
     .gradient = gradient_ragged_all_to_all},
    {OP_STACK_SHARES, TRAIT_SELECTS, LOWER_GENERATED, .verify = verify_stacking,
     .localize = localize_stacking, GENERATOR(ROLE_INDEX, .element = stacked_element)},
    {OP_UNSTACK_SHARES, TRAIT_SELECTS, LOWER_GENERATED, .verify = verify_stacking,
     .localize = localize_stacking, GENERATOR(ROLE_INDEX, .element = unstacked_element)},
    {0},
};
