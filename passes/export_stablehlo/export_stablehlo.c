// --spmd-export-stablehlo spells one rank's program, as --spmd-localize leaves it, in StableHLO.
#include "lib/sharding/groups.h"
#include "lib/sharding/notation.h"
#include "lib/transforms/indices.h"
#include "passes/export_stablehlo/exporter.h"
#include "passes/passes.h"

typedef struct {
  Program *program;
  Rewrite *spellings[OP_KIND_COUNT];
} HloExporter;

// XLA refuses some ops on empty tensors, and there is nothing to compute.
static bool replace_empty(Builder *b, Op op, Value *results) {
  if (result_count(op) != 1 || region_count(op) || op_has(op, TRAIT_PINNED) ||
      op_kind(op) == OP_CONSTANT || op_kind(op) == OP_BROADCAST)
    return false;
  Shape shape = result_shape(b, op, 0);
  if (shape_elements(&shape) > 0)
    return false;
  results[0] = build_full(b, shape, 0);
  return true;
}

static bool rewrite(const HloExporter *e, Builder *b, Op op, Value *results) {
  const OpInfo *info = op_info(op);
  if (replace_empty(b, op, results) || (info->expand && info->expand(b, op, results)))
    return true;
  if (e->spellings[info->kind])
    return e->spellings[info->kind](b, op, results);
  if (info->traits & TRAIT_ELEMENTWISE)
    return spell_elementwise(b, op, results);
  return (info->decompose && info->decompose(b, op, results)) ||
         op_error(op, "has no form in StableHLO");
}

static bool export_block(const HloExporter *e, MlirBlock block);

static bool export_regions(const HloExporter *e, Op op) {
  for (int i = 0; i < region_count(op); i++)
    if (op_block(op, i).ptr && !export_block(e, op_block(op, i)))
      return false;
  return true;
}

static bool export_block(const HloExporter *e, MlirBlock block) {
  g_autoptr(GArray) waiting = block_ops(block);
  while (waiting->len) {
    Op op = g_array_index(waiting, Op, waiting->len - 1);
    g_array_set_size(waiting, waiting->len - 1);
    if (result_count(op) && !has_used_result(op) && !op_has(op, TRAIT_PINNED)) {
      mlirOperationDestroy(op);
      continue;
    }
    if (!is_spmd_op(op)) {
      if (!export_regions(e, op))
        return false;
      continue;
    }
    Builder b = builder_before(e->program, op);
    g_autofree Value *results = g_new0(Value, result_count(op));
    if (!rewrite(e, &b, op, results))
      return false;
    Op built = waiting->len ? op_next(g_array_index(waiting, Op, waiting->len - 1))
                            : mlirBlockGetFirstOperation(block);
    for (; built.ptr != op.ptr; built = op_next(built))
      g_array_append_val(waiting, built);
    replace_op(op, results);
  }
  return true;
}

// Readers of StableHLO lack the spmd dialect, so its attributes become strings.
static void export_ports(Program *program, Op function, Side side) {
  g_autofree MlirAttribute *values = g_new0(MlirAttribute, port_count(function, side));
  set_port_attrs(function, side, "spmd.sharding", values);
  g_autofree MlirAttribute *extents = g_new(MlirAttribute, port_count(function, side));
  for (int i = 0; i < port_count(function, side); i++)
    extents[i] = string_attr(program->context,
                             extent_text(program, carried_port_layout(program, function, side, i)));
  set_port_attrs(function, side, "spmd.extent", values);
  set_port_attrs(function, side, "shardc.extent", extents);
}

static void export_mesh(Program *program) {
  Op module = module_op(program);
  MlirType i32 = mlirIntegerTypeGet(program->context, 32);
  set_attr(module, "mhlo.num_partitions", mlirIntegerAttrGet(i32, program->mesh.ranks));
  set_attr(module, "mhlo.num_replicas", mlirIntegerAttrGet(i32, 1));
  set_attr(module, "shardc.mesh", string_attr(program->context, mesh_text(program, NULL)));
  FOR_EACH_OP(op, mlirModuleGetBody(program->module)) {
    if (is_spmd_op(op))
      mlirOperationDestroy(op);
  }
  set_attr(module, "spmd.stage", NO_ATTR);
  program->stage = STAGE_SOURCE;
}

bool export_stablehlo(Program *program, const Options *options) {
  HloExporter e = {program, {[OP_CUSTOM] = spell_custom}};
  const Spelling *const tables[] = {
      collective_spellings, control_spellings,   convolution_spellings,
      embedding_spellings,  indexing_spellings,  pooling_spellings,
      ragged_spellings,     reduction_spellings, tensor_spellings};
  for (size_t t = 0; t < G_N_ELEMENTS(tables); t++)
    for (const Spelling *row = tables[t]; row->kind; row++)
      e.spellings[row->kind] = row->spell;

  // For a GPU, XLA joins these by itself. Packing them would hold each tensor twice.
  if (options->target == TARGET_CUDA) {
    ungroup_launches(program, OP_GROUP_ALL_GATHER);
    ungroup_launches(program, OP_GROUP_REDUCE_SCATTER);
  }
  expand_ragged_ops(program, options->target);
  drop_needless_clamps(program);
  g_autoptr(GArray) sorts = ops_of_kind(program, OP_ARGSORT);
  FOR_EACH_ITEM(Op, sort, sorts) {
    export_argsort(program, *sort);
  }
  FOR_EACH_FUNCTION(function, program) {
    if (!op_block(function, 0).ptr)
      continue;
    separate_repeated_gathers(program, op_block(function, 0));
    if (options->target == TARGET_CUDA)
      finish_kept_products(program, op_block(function, 0));
    export_ports(program, function, SIDE_ARGUMENT);
    export_ports(program, function, SIDE_RESULT);
    pack_arguments(program, function);
    unpack_results(program, function);
    function_update_type(function);
    if (!export_regions(&e, function))
      return false;
  }
  export_mesh(program);
  return true;
}
