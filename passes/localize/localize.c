// Turns a partitioned program into one rank's own. See "Localization" in docs/passes.md.
//
// Every value first takes the type of a padded share. Most ops then do the right thing as they are,
// once padding is masked where their rule reduces it. The others have a `localize` hook, or change
// a layout and become collectives on groups.
#include "lib/ir/dialect.h"
#include "lib/ops/localization.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/host.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/notation.h"
#include "lib/transforms/expand.h"
#include "passes/localize/launcher.h"
#include "passes/passes.h"

// What an op's types say, before they change.
typedef struct {
  Op op;
  const Rule *rule; // NULL unless the op has a hook or padding
  guint first_layout;
  uint64_t sent_as_bits; // of a reduction's first operands
} PartitionedOp;

static bool check_fixed_size(Program *program, Value value) {
  Shape shape = shape_of(program, value);
  for (int dim = 0; dim < shape.rank; dim++)
    if (size_symbols(shape.dims[dim]))
      return error_at(mlirValueGetLocation(value),
                      "--spmd-localize needs fixed sizes, but this tensor is %s; compile once for "
                      "each shape",
                      shape_text(program, &shape));
  return true;
}

static bool check_localizable(Program *program, Op op) {
  OpKind kind = op_kind(op);
  if (kind == OP_SIZE_VALUE)
    return op_error(op, "reads a variable size, but --spmd-localize needs fixed ones");
  if (kind == OP_MATMUL || kind == OP_FUSED_CONVOLUTION || kind == OP_KERNEL || kind == OP_COPY ||
      kind == OP_WAIT)
    return op_error(op, "is for the native runtime; localize the module right after partitioning");
  if (kind == OP_UNKNOWN || kind == OP_RANDOM || op_has(op, TRAIT_ALWAYS_SPLIT))
    return op_error(op, "cannot be localized; the passes before partitioning replace it");
  for (int i = 0; i < result_count(op); i++)
    if (!check_fixed_size(program, result(op, i)))
      return false;
  return true;
}

static bool has_padding(const Layout *layout) {
  for (int dim = 0; dim < layout->rank; dim++)
    if (!dim_is_even(layout->dims[dim]))
      return true;
  return false;
}

// Whether each element of a pending sum is on one rank, and the others have -0, as after a lookup.
static bool has_one_holder(Program *program, Value value) {
  Op op = defining_op(value);
  while (op_kind(op) == OP_REDUCE_SCATTER || op_has(op, TRAIT_REARRANGES))
    op = defining_op(value = operand(op, value_number(value)));
  return op_has(op, TRAIT_SELECTS) && dtype_is_float(dtype_of(value)) &&
         dtype_info(dtype_of(value))->specials != SPECIALS_FNUZ && // which has no -0
         !value_layout(program, operand(op, 0))->pending.count;
}

static PartitionedOp read_op(Program *program, Op op, GPtrArray *layouts, bool sums_lose_signs) {
  PartitionedOp read = {op, NULL, layouts->len};
  bool needs_rule = op_info(op)->localize;
  for (int i = 0, count = tensor_count(op); i < count; i++) {
    const Layout *layout = value_layout(program, tensor_of(op, i));
    g_ptr_array_add(layouts, (void *)layout);
    needs_rule |= has_padding(layout);
  }
  bool reduces = op_kind(op) == OP_ALL_REDUCE || op_kind(op) == OP_REDUCE_SCATTER;
  for (int i = 0; reduces && sums_lose_signs && i < MIN(operand_count(op), 64); i++)
    read.sent_as_bits |= (uint64_t)has_one_holder(program, operand(op, i)) << i;
  read.rule = needs_rule ? op_rule(program, op) : NULL;
  return read;
}

static void record_extents(Program *program, Op function, Side side) {
  g_autofree MlirAttribute *extents = g_new(MlirAttribute, port_count(function, side));
  for (int i = 0; i < port_count(function, side); i++) {
    const Layout *layout = value_layout(program, port_value(function, side, i));
    extents[i] = extent_attr_get(program->context, extent_text(program, layout));
  }
  set_port_attrs(function, side, "spmd.extent", extents);
}

static void pad_type(Program *program, Value value) {
  Shape shape = padded_shape(value_layout(program, value));
  mlirValueSetType(value, shape_type(program, &shape));
}

static void pad_types(Program *program, Op op) {
  for (int i = 0; i < result_count(op); i++)
    pad_type(program, result(op, i));
  for (int region = 0; region < region_count(op); region++)
    for (int i = 0; i < argument_count(op_block(op, region)); i++)
      pad_type(program, block_argument(op_block(op, region), i));
}

static void localize_reshard(const LocalOp *l, GroupLauncher *launcher, uint64_t sent_as_bits) {
  Op op = l->op;
  int count = 0;
  g_autofree MovedTensor *tensors = g_new(MovedTensor, result_count(op));
  for (int i = 0; i < result_count(op); i++) {
    Shape shape = result_shape(l->b, op, i);
    if (shape_elements(&shape) == 0)
      l->results[i] = build_full(l->b, shape, 0);
    else
      tensors[count++] = (MovedTensor){l->layouts[i], local_result_layout(l, i), operand(op, i),
                                       i < 64 && sent_as_bits >> i & 1};
  }
  if (op_kind(op) == OP_ALL_REDUCE || op_kind(op) == OP_REDUCE_SCATTER)
    localize_reductions(launcher, tensors, count);
  else
    localize_exchanges(launcher, tensors, count);
  for (int i = 0, next = 0; i < result_count(op); i++)
    if (!l->results[i].ptr)
      l->results[i] = tensors[next++].value;
}

static void localize_permute(const LocalOp *l, GroupLauncher *launcher) {
  for (int i = 0; i < result_count(l->op); i++) {
    Shape shape = result_shape(l->b, l->op, i);
    l->results[i] = operand(l->op, i);
    if (shape_elements(&shape))
      request(launcher,
              (GroupCall){OP_GROUP_PERMUTE, dim_axes(l->layouts[i]->dims[0]),
                          .sources = attr(l->op, "sources")},
              &l->results[i]);
  }
  launch_requests(launcher);
}

static void localize_op(LocalOp *l, GroupLauncher *launcher, uint64_t sent_as_bits) {
  g_autofree Value *results = l->results = g_new0(Value, result_count(l->op) + 1);
  set_attr(l->op, "spmd.has_halos", NO_ATTR);
  if (op_has(l->op, TRAIT_RESHARDS))
    localize_reshard(l, launcher, sent_as_bits);
  else if (op_kind(l->op) == OP_HALO)
    localize_halos(launcher, l);
  else if (op_kind(l->op) == OP_COLLECTIVE_PERMUTE)
    localize_permute(l, launcher);
  else if (op_info(l->op)->localize)
    op_info(l->op)->localize(l);
  else if (l->rule)
    mask_operands(l);
  if (results[0].ptr)
    replace_op(l->op, results);
}

static bool localize_function(Program *program, const Machine *machine, Op function,
                              bool sums_lose_signs) {
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
    if (!check_fixed_size(program, port_value(function, SIDE_ARGUMENT, i)))
      return false;
  g_autoptr(GArray) ops = NEW_ARRAY(PartitionedOp);
  g_autoptr(GPtrArray) layouts = g_ptr_array_new();
  FOR_EACH_NESTED_OP(op, function) {
    if (op.ptr == function.ptr)
      continue;
    if (!check_localizable(program, op))
      return false;
    PartitionedOp read = read_op(program, op, layouts, sums_lose_signs);
    g_array_append_val(ops, read);
  }
  record_extents(program, function, SIDE_ARGUMENT);
  record_extents(program, function, SIDE_RESULT);
  pad_types(program, function);
  FOR_EACH_ITEM(PartitionedOp, read, ops) {
    pad_types(program, read->op);
  }
  function_update_type(function);

  g_autoptr(Positions) positions = positions_new(program, function);
  g_autoptr(GHashTable) rounds =
      g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
  FOR_EACH_ITEM(PartitionedOp, read, ops) {
    if (result_count(read->op) == 0)
      continue;
    Builder b = builder_before(program, read->op);
    const Layout *const *own = (const Layout *const *)layouts->pdata + read->first_layout;
    localize_op(&(LocalOp){&b, read->op, read->rule, own, positions},
                &(GroupLauncher){&b, positions, machine, rounds}, read->sent_as_bits);
  }
  return true;
}

bool localize(Program *program, const Options *options) {
  Machine machine;
  if (!machine_init_for_planning(&machine, program, options))
    return false;
  // XLA's collectives on a CPU start each sum from 0, which turns -0 into 0.
  bool sums_lose_signs = program_host(program) == HOST_JAX && options->target == TARGET_CPU;
  FOR_EACH_FUNCTION(function, program) {
    if (op_block(function, 0).ptr &&
        !localize_function(program, &machine, function, sums_lose_signs))
      return false;
  }
  FOR_EACH_OP(op, mlirModuleGetBody(program->module)) {
    if (op_kind(op) == OP_SIZE)
      mlirOperationDestroy(op);
  }
  expand_ops(program); // decompositions have an spmd.stop_gradient
  erase_unused_ops(mlirModuleGetBody(program->module));
  return true;
}
