// The ops of a localized program that know of ranks: the rank's number, and collectives on groups.
#include "lib/ir/dialect.h"
#include "lib/ops/families/families.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/notation.h"

static bool is_localized(Program *program, Op op) {
  return program->stage == STAGE_LOCALIZED ||
         op_error(op, "stands only in a module that is localized");
}

static bool describe_rank(RuleBuilder *r, Op op) {
  return is_localized(r->program, op) && expect_shape(r, 0, (Shape){SHARDC_I64});
}

static bool verify_tensor(Program *program, Op op, int index, int members) {
  Shape shape = shape_of(program, operand(op, index)), out = shape_of(program, result(op, index));
  OpKind kind = op_kind(op);
  bool gathers = kind == OP_GROUP_ALL_GATHER;
  bool splits = kind == OP_GROUP_REDUCE_SCATTER || kind == OP_GROUP_ALL_TO_ALL;
  if (shape.type != dtype_of(operand(op, 0)) || shape.type == SHARDC_I1 || !shape_elements(&shape))
    return op_error(op, "takes tensors of one element type other than i1, and no empty ones");
  if ((gathers || splits) && shape.rank == 0)
    return op_error(op, "takes no scalars");
  if (splits && shape.dims[0] % members != 0)
    return op_error(op, "cannot split dimension 0 of operand %d into %d blocks", index, members);
  if (gathers)
    shape.dims[0] *= members;
  if (kind == OP_GROUP_REDUCE_SCATTER)
    shape.dims[0] /= members;
  return (out.type == shape.type && same_dims(&out, &shape)) ||
         op_error(op, "result %d must be %s", index, shape_text(program, &shape));
}

static bool verify_group(Program *program, Op op) {
  AxisList axes = {0};
  if (!is_localized(program, op) ||
      !parse_axis_list(program, axes_attr_text(attr(op, "axes")), op_location(op), &axes))
    return false;
  for (int i = 1; i < axes.count; i++)
    if (axes.axes[i].stride > axes.axes[i - 1].stride)
      return op_error(op, "must name its axes in the order of the mesh");
  if (operand_count(op) != result_count(op) || result_count(op) == 0)
    return op_error(op, "must have one result per operand");
  for (int i = 0; i < operand_count(op); i++)
    if (!verify_tensor(program, op, i, axes_ranks(&axes)))
      return false;
  return true;
}

static bool verify_reduction(Program *program, Op op) {
  if (!verify_group(program, op))
    return false;
  Combiner combiner = combiner_parse(attr_string(op, "kind"));
  bool is_extremum = combiner == COMBINE_MAX || combiner == COMBINE_MIN;
  return combiner == COMBINE_SUM || combiner == COMBINE_PRODUCT ||
         (is_extremum && !dtype_is_float(dtype_of(operand(op, 0)))) ||
         op_error(op, "reduces by sum or product, or integers by max or min");
}

static bool verify_permute(Program *program, Op op) {
  if (!verify_group(program, op))
    return false;
  AxisList axes = group_axes(program, op);
  MlirAttribute sources = attr(op, "sources");
  int members = axes_ranks(&axes);
  if (mlirDenseArrayGetNumElements(sources) != members)
    return op_error(op, "needs one source for each of %d members", members);
  g_autofree bool *sends = g_new0(bool, members);
  for (int i = 0; i < members; i++) {
    int64_t source = mlirDenseI64ArrayGetElement(sources, i);
    if (source == -1)
      continue;
    if (source < 0 || source >= members || sends[source])
      return op_error(op, "source %d is no member, or stands twice", i);
    sends[source] = true;
  }
  return true;
}

// The collectives are pinned because the planner may gather a tensor twice, to save memory.
const OpInfo rank_ops[] = {
    {OP_RANK, .describe = describe_rank},
    {OP_GROUP_ALL_REDUCE, TRAIT_PINNED, .verify = verify_reduction},
    {OP_GROUP_ALL_GATHER, TRAIT_PINNED, .verify = verify_group},
    {OP_GROUP_REDUCE_SCATTER, TRAIT_PINNED, .verify = verify_reduction},
    {OP_GROUP_ALL_TO_ALL, TRAIT_PINNED, .verify = verify_group},
    {OP_GROUP_PERMUTE, TRAIT_PINNED, .verify = verify_permute},
    {0},
};
