// Inlines manual regions, so that all later passes see ordinary blocks:
//
//   y = manual(x) { yield f(x') }   becomes   y = to_global(f(to_local(x)))
#include "lib/ops/manual.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/manual.h"
#include "lib/transforms/inline.h"

static const char *first_axis_name(const Program *program, unsigned axes) {
  return program->mesh.names[__builtin_ctz(axes)];
}

// The mesh axes that a list of shardings names. It has one for each of the op's tensors from
// `first`.
static unsigned annotated_axes(Program *program, Op op, const char *name, int first) {
  MlirAttribute list = is_spmd_op(op) ? attr(op, name) : NO_ATTR;
  unsigned named = 0;
  for (int i = 0; list.ptr && i < mlirArrayAttrGetNumElements(list); i++) {
    const Annotation *annotation =
        decode_annotation(program, mlirArrayAttrGetElement(list, i),
                          type_of(tensor_of(op, first + i)), op_location(op));
    AxisList used = used_axes(&program->mesh, annotation->layout);
    named |= mesh_axes_of(&program->mesh, &used);
  }
  return named;
}

// Checks an op of a region in which the `manual` axes are manual.
static bool check_axes(Program *program, Op op, unsigned manual) {
  unsigned sharding = annotated_axes(program, op, "sharding", operand_count(op));
  if (op_kind(op) == OP_MANUAL)
    sharding |= annotated_axes(program, op, "from", 0) | manual_axes(program, op);
  if (sharding & manual)
    return op_error(op, "shards over \"%s\", which is manual here",
                    first_axis_name(program, sharding & manual));
  bool has_group = is_group_op(op) || op_kind(op) == OP_RAGGED_ALL_TO_ALL ||
                   (op_kind(op) == OP_RANK && attr_flag(op, "axes"));
  unsigned free_axes = has_group ? manual_axes(program, op) & ~manual : 0;
  return !free_axes || op_error(op, "works over \"%s\", which is not manual here",
                                first_axis_name(program, free_axes));
}

static void zero_what_is_not_received(Program *program, Op permute) {
  Builder b = builder_after(program, permute);
  for (int i = 0; i < result_count(permute); i++) {
    Value received = result(permute, i), masked = build_received_or_zeros(&b, permute, i);
    if (same_value(masked, received))
      continue;
    replace_uses(received, masked);
    mlirOperationSetOperand(defining_op(masked), 1, received);
  }
}

static bool is_defined_in(Value value, Op region) {
  Op owner = mlirBlockGetParentOperation(defining_block(value));
  while (owner.ptr && owner.ptr != region.ptr)
    owner = parent_op(owner);
  return owner.ptr;
}

static void localize_captured_values(Builder *b, Op region, unsigned manual) {
  g_autoptr(GHashTable) locals = g_hash_table_new(NULL, NULL);
  FOR_EACH_NESTED_OP(op, region) {
    for (int i = 0; op.ptr != region.ptr && i < operand_count(op); i++) {
      Value value = operand(op, i);
      if (is_defined_in(value, region))
        continue;
      if (!mapped_value(locals, value).ptr) {
        Shape shape = shape_of(b->program, value);
        map_value(locals, value,
                  build_to_local(b, value, whole_layout(b->program, &shape), manual));
      }
      mlirOperationSetOperand(op, i, mapped_value(locals, value));
    }
  }
}

// What the sharding of a region's operand or result asks for.
typedef struct {
  const Layout *shards;
  MlirAttribute constraint; // null if it leaves the other axes to the planner
} BoundaryRequest;

static BoundaryRequest read_request(Program *program, Op region, const char *name, int index,
                                    Value global, unsigned enclosing) {
  MlirAttribute sharding = mlirArrayAttrGetElement(attr(region, name), index);
  const Annotation *given =
      decode_annotation(program, sharding, type_of(global), op_location(region));
  unsigned manual = manual_axes(program, region);
  const Layout *shards = manual_part(program, region, given->layout, manual);
  AxisList all = whole_axes(&program->mesh, manual | enclosing);
  bool has_free_axes = axes_ranks(&all) < program->mesh.ranks;
  bool is_open = given->layout == shards && given->open == (1U << shards->rank) - 1 &&
                 !(mesh_axes_of(&program->mesh, &given->replicated) & ~manual);
  return (BoundaryRequest){shards, has_free_axes && !is_open ? sharding : NO_ATTR};
}

static void inline_region(Program *program, Op region, unsigned enclosing) {
  Builder b = builder_before(program, region);
  unsigned manual = manual_axes(program, region);
  MlirBlock body = op_block(region, 0);
  localize_captured_values(&b, region, manual);
  for (int i = 0; i < operand_count(region); i++) {
    BoundaryRequest request =
        read_request(program, region, "from", i, operand(region, i), enclosing);
    Value global = build_constraint(&b, operand(region, i), request.constraint);
    replace_uses(block_argument(body, i), build_to_local(&b, global, request.shards, manual));
  }
  Op yield = mlirBlockGetTerminator(body);
  for (Op op; (op = mlirBlockGetFirstOperation(body)).ptr != yield.ptr;)
    mlirOperationMoveBefore(op, region);
  g_autofree Value *results = g_new(Value, result_count(region));
  for (int i = 0; i < result_count(region); i++) {
    BoundaryRequest request =
        read_request(program, region, "sharding", i, result(region, i), enclosing);
    results[i] = build_constraint(
        &b, build_to_global(&b, operand(yield, i), request.shards, manual), request.constraint);
  }
  replace_op(region, results);
}

// Where only some axes are manual, JAX puts a constraint that asks for nothing after every op.
// Folds and recognition would stop at those.
static bool asks_for_nothing(Program *program, Op op) {
  if (op_kind(op) != OP_CONSTRAINT)
    return false;
  const Annotation *asked = value_annotation(program, result(op, 0));
  return layout_is_whole(asked->layout) && asked->open == (1U << asked->layout->rank) - 1 &&
         !asked->replicated.count;
}

// `is_inside` says that a region encloses the block, even one over no axes.
static bool inline_in_block(Program *program, MlirBlock block, unsigned manual, bool is_inside) {
  g_autoptr(GArray) ops = block_ops(block);
  FOR_EACH_ITEM(Op, op, ops) {
    OpKind kind = op_kind(*op);
    if (is_inside && !check_axes(program, *op, manual))
      return false;
    if (is_inside && kind == OP_CALL)
      return op_error(*op, "cannot be sharded: run --spmd-simplify before --spmd-propagate");
    if (is_inside && kind == OP_GROUP_PERMUTE)
      zero_what_is_not_received(program, *op);
    if (kind == OP_RANK && !attr_flag(*op, "axes")) {
      if (!is_inside)
        return op_error(*op, "stands only in a manual region, or in a module that is localized");
      AxisList axes = whole_axes(&program->mesh, manual);
      set_attr(*op, "axes", group_attr(program, &axes));
    }
    unsigned inner = kind == OP_MANUAL ? manual | manual_axes(program, *op) : manual;
    for (int region = 0; kind != OP_UNKNOWN && region < region_count(*op); region++)
      if (!inline_in_block(program, op_block(*op, region), inner, is_inside || kind == OP_MANUAL))
        return false;
    if (kind == OP_MANUAL)
      inline_region(program, *op, manual);
    else if (is_inside && asks_for_nothing(program, *op))
      replace_op(*op, (Value[]){operand(*op, 0)});
  }
  return true;
}

bool inline_manual_regions(Program *program) {
  if (program->stage != STAGE_SOURCE) // an exporter simplifies localized programs
    return true;
  FOR_EACH_FUNCTION(function, program) {
    if (op_block(function, 0).ptr && !inline_in_block(program, op_block(function, 0), 0, false))
      return false;
  }
  return true;
}
