// An op that no converter covers becomes an spmd.custom, whose `stablehlo` is the text of a module:
// first a block that holds only that op, and then the functions that the op calls.
//
//   %1 = fft %0 : 8x4xf32 -> 8x3xcomplex<f32>
//   ->  %1 = spmd.custom "stablehlo.fft"(%0) rule "a_->a__" {stablehlo = "..."} : 8x4 -> 8x3x2xf32
#include "lib/sharding/host.h"
#include "passes/import/importer.h"

static bool has_prefix_among(const char *name, const char *const *prefixes) {
  for (; *prefixes; prefixes++)
    if (g_str_has_prefix(name, *prefixes))
      return true;
  return false;
}

static bool is_true(MlirAttribute flag) {
  return flag.ptr && mlirAttributeIsABool(flag) && mlirBoolAttrGetValue(flag);
}

bool runs_on_xla(Importer *im) {
  return program_host(im->b->program) == HOST_JAX;
}

const char *why_not_custom(Op op) {
  static const char *const dialects[] = {"stablehlo.", "chlo.", "mhlo.", NULL};
  static const char *const effects[] = {"stablehlo.infeed", "stablehlo.outfeed", "stablehlo.send",
                                        "stablehlo.recv", NULL};
  static const char *const gspmd[] = {"Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape",
                                      NULL};
  const char *name = op_name(op), *target = attr_string(op, "call_target_name");
  if (g_str_equal(name, "stablehlo.cross-replica-sum") || attr_flag(op, "replica_groups") ||
      (target && g_str_has_suffix(target, "-start")))
    return "it is a collective that shardc lacks";
  if (!has_prefix_among(name, dialects))
    return "it is no StableHLO op";
  if (g_strv_contains(effects, name) || is_true(attr(op, "has_side_effect")))
    return "it has a side effect, which every rank would repeat";
  if (target && strstr(target, "python_") && g_str_has_suffix(target, "_callback"))
    return "it calls back into Python";
  if (target && g_strv_contains(gspmd, target))
    return "export with Shardy annotations (jax_use_shardy_partitioner)";
  return NULL;
}

static void add_callee(Importer *im, MlirAttribute name, GPtrArray *callees) {
  if (!name.ptr || !mlirAttributeIsAFlatSymbolRef(name))
    return;
  void *function = g_hash_table_lookup(im->functions, mlirFlatSymbolRefAttrGetValue(name).data);
  if (function && !g_ptr_array_find(callees, function, NULL))
    g_ptr_array_add(callees, function);
}

void add_callees(Importer *im, Op op, GPtrArray *callees) {
  add_callee(im, attr(op, "callee"), callees);
  add_callee(im, attr(op, "decomposition"), callees);
  MlirAttribute list = attr(op, "called_computations");
  bool is_list = list.ptr && mlirAttributeIsAArray(list);
  for (intptr_t i = 0; is_list && i < mlirArrayAttrGetNumElements(list); i++)
    add_callee(im, mlirArrayAttrGetElement(list, i), callees);
}

static void add_nested_callees(Importer *im, Op root, GPtrArray *callees) {
  FOR_EACH_NESTED_OP(op, root) {
    add_callees(im, op, callees);
  }
}

// The op's operands, and then the values from outside that its regions use.
static GArray *used_values(Op root) {
  GArray *values = NEW_ARRAY(Value);
  g_array_set_size(values, operand_count(root));
  copy_operands(root, (Value *)values->data);
  g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL); // the inner blocks, and the values
  FOR_EACH_NESTED_OP(op, root) {
    g_hash_table_add(seen, parent_block(op).ptr);
    for (int i = 0; i < operand_count(op); i++) {
      Value value = operand(op, i);
      if (!g_hash_table_contains(seen, defining_block(value).ptr) &&
          g_hash_table_add(seen, (void *)value.ptr))
        g_array_append_val(values, value);
    }
  }
  return values;
}

// The holder is no func.func, so that it needs neither a name nor a type.
static void build_holder(Builder b, Op op, const GArray *used) {
  Op holder = build_named(&b, "shardc.holder", NO_VALUES, NULL, 0, NO_ATTRS, 1);
  MlirBlock block = enter_region(&b, holder, 0);
  g_autoptr(GHashTable) arguments = g_hash_table_new(NULL, NULL);
  FOR_EACH_ITEM(Value, value, used) {
    map_value(arguments, *value, mlirBlockAddArgument(block, type_of(*value), b.location));
  }
  Op copy = build_clone(&b, op, arguments);
  for (int i = 0; i < operand_count(op); i++) // One value may be two operands, sharded differently.
    mlirOperationSetOperand(copy, i, block_argument(block, i));
  set_attr(copy, "sdy.sharding_rule", NO_ATTR);
}

// The op runs on one rank's shards, in a module that lacks the meshes.
static void drop_shardings(Op module) {
  FOR_EACH_NESTED_OP(op, module) {
    set_attr(op, "sdy.sharding", NO_ATTR);
    if (g_str_equal(op_name(op), "sdy.sharding_constraint") && operand_count(op) == 1 &&
        result_count(op) == 1 && region_count(op) == 0 &&
        !same_value(operand(op, 0), result(op, 0)))
      replace_op(op, (Value[]){operand(op, 0)});
  }
}

// It has no locations, so that equal ops have equal texts.
static MlirAttribute module_text(Importer *im, Op op, const GArray *used) {
  MlirModule module = mlirModuleCreateEmpty(im->b->location);
  Builder b = {im->b->program, mlirModuleGetBody(module), NO_OP, im->b->location};
  build_holder(b, op, used);
  g_autoptr(GPtrArray) callees = g_ptr_array_new();
  add_nested_callees(im, mlirModuleGetOperation(module), callees);
  for (guint i = 0; i < callees->len; i++) {
    Op function = {callees->pdata[i]};
    mlirBlockAppendOwnedOperation(b.block, mlirOperationClone(function));
    add_nested_callees(im, function, callees);
  }
  drop_shardings(mlirModuleGetOperation(module));
  g_autoptr(GString) text = g_string_new(NULL);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOperationPrintWithFlags(mlirModuleGetOperation(module), flags, append_to_string, text);
  mlirOpPrintingFlagsDestroy(flags);
  mlirModuleDestroy(module);
  return string_attr(b.program->context, text->str);
}

// The attributes of an FFI call, which a C function gets too.
static MlirAttribute ffi_options(Op op) {
  MlirAttribute options = attr(op, "mhlo.backend_config");
  options = options.ptr ? options : attr(op, "backend_config");
  return options.ptr && mlirAttributeIsADictionary(options) ? options : NO_ATTR;
}

bool has_carried_tensor(Op op) {
  for (int i = 0; i < tensor_count(op); i++)
    if (carrying_of(type_of(tensor_of(op, i))) != CARRIED_AS_IS)
      return true;
  return false;
}

bool convert_to_custom(Importer *im, Source *s) {
  Builder *b = im->b;
  Op op = s->op;
  if (im->lifted)
    return op_error(op, "is not supported in the body of a reduction");
  if (why_not_custom(op) && !connects_only_replicas(im, op))
    return op_error(op, "is not supported: %s", why_not_custom(op));
  if (result_count(op) == 0) // It has no side effect either.
    return true;
  g_autoptr(GArray) used = used_values(op);
  g_autofree Value *inputs = g_new(Value, used->len + 1);
  for (guint i = 0; i < used->len; i++) {
    Value source = g_array_index(used, Value, i), converted = mapped_value(im->values, source);
    if (!converted.ptr)
      return op_error(op, "uses a value before it is defined");
    inputs[i] = expand(im, converted, source);
  }
  g_autofree char *rule = NULL;
  if ((int)used->len == operand_count(op) && !find_custom_rule(im, op, &rule))
    return false;
  const char *target = attr_string(op, "call_target_name");
  bool fits_c = target && !g_str_equal(target, "CustomSPMDPartitioning") && !has_carried_tensor(op);
  g_autofree MlirType *types = result_types(op);
  Op custom =
      build_named(b, kind_name(OP_CUSTOM), inputs, (int)used->len, types, result_count(op),
                  ATTRS(text_attr(b, "target", target ? target : op_name(op)),
                        text_attr(b, "rule", rule), {"stablehlo", module_text(im, op, used)},
                        {"options", fits_c ? ffi_options(op) : NO_ATTR},
                        {"needs_framework", flag_attr(b->program->context, !fits_c)}),
                  0);
  copy_results(custom, s->results);
  return true;
}
