// The ops that know of ranks, in manual regions and localized programs: the rank's number, and
// collectives on groups.
#include "lib/ir/dialect.h"
#include "lib/ops/families/families.h"
#include "lib/ops/manual.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/manual.h"
#include "lib/sharding/notation.h"

static bool read_group(Program *program, Op op, AxisList *axes) {
  if (program->stage > STAGE_COLLECTIVES && program->stage != STAGE_LOCALIZED)
    return op_error(op, "stands only in a manual region, or in a module that is localized");
  if (!parse_axis_list(program, axes_attr_text(attr(op, "axes")), op_location(op), axes))
    return false;
  for (int i = 1; i < axes->count; i++) {
    AxisList earlier = *axes;
    earlier.count = i;
    if (axes_overlap(&earlier, axes->axes[i]))
      return op_error(op, "names an axis twice");
    if (program->stage == STAGE_LOCALIZED && axes->axes[i].stride > axes->axes[i - 1].stride)
      return op_error(op, "must name its axes in the order of the mesh");
  }
  return true;
}

// A function that is called may stand in a region once it is inlined.
static bool may_be_in_manual_region(Op op) {
  while (op_kind(op) != OP_MANUAL && op_kind(op) != OP_FUNC)
    op = parent_op(op);
  return op_kind(op) == OP_MANUAL || !function_is_entry(op);
}

static bool describe_rank(RuleBuilder *r, Op op) {
  Stage stage = r->program->stage;
  bool has_axes = attr_flag(op, "axes");
  if (stage == STAGE_LOCALIZED && has_axes)
    return op_error(op, "takes no axes in a module that is localized");
  if (stage != STAGE_LOCALIZED &&
      (stage != STAGE_SOURCE || !(has_axes || may_be_in_manual_region(op))))
    return op_error(op, "stands only in a manual region, or in a module that is localized");
  return (!has_axes || read_group(r->program, op, &(AxisList){0})) &&
         expect_shape(r, 0, (Shape){SHARDC_I64});
}

// The number is the rank's shard of 0, 1, 2, ...
static Value build_own_number(Builder *b, const AxisList *axes) {
  Shape shape = {SHARDC_I64, 1, {axes_ranks(axes)}};
  Layout shards = *whole_layout(b->program, &shape);
  shards.dims[0] = dim_from_parts(b->program, &(Part){shape.dims[0], *axes}, 1);
  Value own = build_to_local(b, build_iota(b, shape, 0), intern_layout(b->program, &shards),
                             mesh_axes_of(&b->program->mesh, axes));
  return build_reshape(b, own, (Shape){SHARDC_I64});
}

// The axes along which a position in `axes`, divided by `divisor` and modulo `modulus`, is itself
// the position. False if there are none.
static bool find_digits(const AxisList *axes, int64_t divisor, int64_t modulus, AxisList *digits) {
  int64_t above = axes_ranks(axes);
  for (int i = 0; i < axes->count; above /= axes->axes[i++].size) {
    int64_t below = above / axes->axes[i].size;
    int64_t low = MAX(below, divisor), high = MIN(above, divisor * modulus);
    if (low >= high)
      continue;
    if (low % below != 0 || high % low != 0 || above % high != 0)
      return false;
    axes_append(digits, (Axis){axes->axes[i].stride * (low / below), high / low});
  }
  return true;
}

// JAX spells axis_index as partition_id / stride % size. Asking for just those axes shows that the
// result is equal along the others. `value` is the position in `axes`, divided by `divisor`.
static void narrow_digits(Builder *b, Value value, const AxisList *axes, int64_t divisor) {
  FOR_EACH_USE(use, value) {
    Op user = use_owner(use);
    OpKind kind = op_kind(user);
    if (kind != OP_CAST && kind != OP_DIV && kind != OP_REM)
      continue;
    Value out = result(user, 0);
    double number = 1;
    AxisList digits = {0};
    if (dtype_is_float(dtype_of(out)) || dtype_bits(dtype_of(out)) < 16 || rank_of(out) > 0 ||
        (kind != OP_CAST &&
         (use_index(use) != 0 || !is_uniform_constant(operand(user, 1), &number))) ||
        number < 1 || number * (double)divisor > MAX_MESH_RANKS)
      continue;
    if (kind != OP_REM)
      narrow_digits(b, out, axes, divisor * (int64_t)number);
    else if (find_digits(axes, divisor, (int64_t)number, &digits))
      replace_uses(out, build_cast(b, build_own_number(b, &digits), dtype_of(out)));
  }
}

// The number is found once, at the function's start.
static bool expand_rank(Builder *b, Op op, Value *results) {
  if (!attr_flag(op, "axes"))
    return false;
  AxisList axes = group_axes(b->program, op);
  Op function = op;
  while (op_kind(function) != OP_FUNC)
    function = parent_op(function);
  Builder start = builder_before(b->program, mlirBlockGetFirstOperation(op_block(function, 0)));
  start.location = b->location;
  narrow_digits(&start, result(op, 0), &axes, 1);
  results[0] = build_own_number(&start, &axes);
  return true;
}

static bool verify_tensor(Program *program, Op op, int index, int members) {
  Shape shape = shape_of(program, operand(op, index)), out = shape_of(program, result(op, index));
  GroupDims dims = group_dims(op);
  if (program->stage == STAGE_LOCALIZED && (shape.type != dtype_of(operand(op, 0)) ||
                                            shape.type == SHARDC_I1 || !shape_elements(&shape)))
    return op_error(op, "takes tensors of one element type other than i1, and no empty ones");
  if (MAX(dims.joined, dims.split) >= shape.rank)
    return shape.rank ? op_error(op, "names a dimension that operand %d lacks", index)
                      : op_error(op, "takes no scalars");
  if (dims.split >= 0 && !size_divides(members, shape.dims[dims.split]))
    return op_error(op, "cannot split dimension %d of operand %d into %d blocks", dims.split, index,
                    members);
  shape = group_result_shape(shape, dims, members);
  return (out.type == shape.type && same_dims(&out, &shape)) ||
         op_error(op, "result %d must be %s", index, shape_text(program, &shape));
}

static bool verify_group(Program *program, Op op) {
  AxisList axes = {0};
  if (!read_group(program, op, &axes))
    return false;
  if (operand_count(op) != result_count(op) || result_count(op) == 0)
    return op_error(op, "must have one result per operand");
  int64_t dim = attr_int(op, "dim", 0), split_dim = attr_int(op, "split_dim", 0);
  if (MIN(dim, split_dim) < 0 || MAX(dim, split_dim) >= MAX_RANK)
    return op_error(op, "needs dimensions from 0 to %d", MAX_RANK - 1);
  if (program->stage == STAGE_LOCALIZED && (dim || split_dim))
    return op_error(op, "works only on dimension 0 in a module that is localized");
  for (int i = 0; i < operand_count(op); i++)
    if (!verify_tensor(program, op, i, axes_ranks(&axes)))
      return false;
  return true;
}

static bool verify_reduction(Program *program, Op op) {
  if (!verify_group(program, op))
    return false;
  Combiner combiner = combiner_parse(attr_string(op, "kind"));
  bool is_arithmetic = combiner == COMBINE_SUM || combiner == COMBINE_PRODUCT;
  bool is_extremum = combiner == COMBINE_MAX || combiner == COMBINE_MIN;
  if (program->stage == STAGE_LOCALIZED)
    return is_arithmetic || (is_extremum && !dtype_is_float(dtype_of(operand(op, 0)))) ||
           op_error(op, "reduces by sum or product, or integers by max or min");
  for (int i = 0; i < operand_count(op); i++)
    is_arithmetic &= dtype_of(operand(op, i)) != SHARDC_I1;
  return is_arithmetic || is_extremum ||
         op_error(op, "reduces by max or min, or numbers by sum or product");
}

static bool verify_permute(Program *program, Op op) {
  if (!verify_group(program, op))
    return false;
  AxisList axes = group_axes(program, op);
  return verify_sources(op, axes_ranks(&axes));
}

// The planner takes one tensor at a time; --spmd-optimize-collectives launches them together again.
static bool expand_group(Builder *b, Op op, Value *results) {
  bool is_alone = group_axes(b->program, op).count == 0;
  if (b->program->stage != STAGE_SOURCE || (operand_count(op) == 1 && !is_alone))
    return false;
  for (int i = 0; i < operand_count(op); i++) {
    results[i] =
        is_alone ? operand(op, i)
                 : build(b, op_kind(op), VALUES(operand(op, i)), result_shape(b, op, i),
                         ATTRS(same_attr(op, "axes"), same_attr(op, "kind"), same_attr(op, "dim"),
                               same_attr(op, "split_dim"), same_attr(op, "sources")));
  }
  return true;
}

// Gradients. A rank's cotangent is the derivative with respect to its own copy of a value.

// A sum's cotangent often comes from a replicated result. It then counts on one member only, and
// all members can take the sum from where it came, with nothing sent.
static Value sum_of_cotangents(Builder *b, Value dy, const AxisList *axes) {
  Op entry = defining_op(dy);
  if (op_kind(entry) == OP_TO_LOCAL) {
    const Layout *shards = boundary_shards(b->program, entry);
    AxisList pending = shards->pending;
    bool covers = shards->combiner == COMBINE_SUM;
    for (int i = 0; i < axes->count; i++)
      covers &= axes_remove(&pending, axes->axes[i]);
    if (covers)
      return build_to_local(b, operand(entry, 0),
                            layout_with_pending(b->program, shards, COMBINE_SUM, &pending),
                            manual_axes(b->program, entry));
  }
  return build_group_all_reduce(b, COMBINE_SUM, dy, axes);
}

// The derivative of a reduction with respect to this member's term.
static Value own_slope(Builder *b, Combiner combiner, Value x, const AxisList *axes) {
  if (combiner == COMBINE_PRODUCT) {
    Multiplicand own = multiplicand_of(b, widened(b, x));
    Multiplicand all = {build_group_all_reduce(b, COMBINE_SUM, own.is_zero, axes),
                        build_group_all_reduce(b, COMBINE_PRODUCT, own.nonzero, axes)};
    return product_of_others(b, all, own);
  }
  Value wins = equal_indicator(b, x, build_group_all_reduce(b, combiner, x, axes));
  return over(b, wins, build_group_all_reduce(b, COMBINE_SUM, wins, axes));
}

static Value pull_back_reduction(Builder *b, Op op, Value x, Value dy, const AxisList *axes) {
  Combiner combiner = combiner_parse(attr_string(op, "kind"));
  Value total = op_kind(op) == OP_GROUP_ALL_REDUCE
                    ? sum_of_cotangents(b, dy, axes)
                    : build_group_all_gather(b, dy, axes, group_dims(op).split);
  if (combiner == COMBINE_SUM)
    return total;
  return build_cast(b, times(b, widened(b, total), own_slope(b, combiner, x, axes)), dtype_of(x));
}

static Value pull_back_permute(Builder *b, Op op, Value dy, const AxisList *axes) {
  int members = axes_ranks(axes);
  g_autofree int64_t *targets = g_new(int64_t, members);
  for (int member = 0; member < members; member++)
    targets[member] = -1;
  for (int member = 0; member < members; member++) {
    int64_t source = mlirDenseI64ArrayGetElement(attr(op, "sources"), member);
    if (source >= 0)
      targets[source] = member;
  }
  return build_received_or_zeros(b, defining_op(build_group_permute(b, dy, axes, targets)), 0);
}

static void gradient_group(Pullback *p) {
  Builder *b = p->b;
  Op op = p->op;
  AxisList axes = group_axes(b->program, op);
  GroupDims dims = group_dims(op);
  for (int i = 0; i < operand_count(op); i++) {
    Value dy = p->dy[i];
    if (!dy.ptr)
      continue;
    if (op_kind(op) == OP_GROUP_ALL_GATHER)
      p->dx[i] = build_group_reduce_scatter(b, COMBINE_SUM, dy, &axes, dims.joined);
    else if (op_kind(op) == OP_GROUP_ALL_TO_ALL)
      p->dx[i] = build_group_all_to_all(b, dy, &axes, (GroupDims){dims.joined, dims.split});
    else if (op_kind(op) == OP_GROUP_PERMUTE)
      p->dx[i] = pull_back_permute(b, op, dy, &axes);
    else
      p->dx[i] = pull_back_reduction(b, op, operand(op, i), dy, &axes);
  }
}

// The collectives are pinned because a user or the planner may gather a tensor twice, to save
// memory.
#define GROUP_OP(check)                                                                            \
  TRAIT_PINNED, .verify = (check), .expand = expand_group, .gradient = gradient_group

const OpInfo rank_ops[] = {
    {OP_RANK, .describe = describe_rank, .expand = expand_rank},
    {OP_GROUP_ALL_REDUCE, GROUP_OP(verify_reduction)},
    {OP_GROUP_ALL_GATHER, GROUP_OP(verify_group)},
    {OP_GROUP_REDUCE_SCATTER, GROUP_OP(verify_reduction)},
    {OP_GROUP_ALL_TO_ALL, GROUP_OP(verify_group)},
    {OP_GROUP_PERMUTE, GROUP_OP(verify_permute)},
    {0},
};
