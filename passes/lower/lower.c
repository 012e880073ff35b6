// Replaces the module's contents by the LLVM dialect: the kernels, the manifest, the constants, and
// for each function a sequence of runtime calls with native loops and branches around them.
#include "lib/ir/carrier.h"
#include "lib/ir/regions.h"
#include "lib/memory/addresses.h"
#include "lib/memory/storage.h"
#include "lib/ops/ops.h"
#include "lib/sharding/groups.h"
#include "lib/target/codegen.h"
#include "lib/target/symbols.h"
#include "passes/lower/custom.h"
#include "passes/lower/kernels.h"
#include "passes/passes.h"

#include <mlir-c/Dialect/LLVM.h>

typedef struct {
  Manifest *manifest;
  Kernels kernels;
  Builder module, b;
  Value rank;
  GHashTable *declared; // runtime functions
  GHashTable *launches; // the step of each collective that a wait ends
} Lowerer;

static bool lower_block(Lowerer *l, MlirBlock block);

static Value call_step(Lowerer *l, const char *name, int step, MlirType returned) {
  g_autofree char *callee = g_strconcat("shardc_rt_", name, NULL);
  if (g_hash_table_add(l->declared, (void *)name))
    llvm_function(&l->module, callee, returned,
                  COUNTED(MlirType, llvm_pointer(&l->b, 0), llvm_type(&l->b, I32, 1)));
  return llvm_call(&l->b, callee, returned, VALUES(l->rank, llvm_integer(&l->b, I32, step, 1)));
}

// The op's first operand, as an i32; NO_VALUE after reporting an error.
static Value read_condition(Lowerer *l, Op op) {
  int step = manifest_step(l->manifest, "condition", op, 1, 0, json_object());
  return step < 0 ? NO_VALUE : call_step(l, "condition", step, llvm_type(&l->b, I32, 1));
}

static bool lower_loop(Lowerer *l, Op op) {
  Builder *b = &l->b;
  MlirBlock head = llvm_block(b);
  llvm_jump(b, head);
  b->block = head;
  if (!lower_block(l, op_block(op, 0)))
    return false;
  Value holds = read_condition(l, mlirBlockGetTerminator(op_block(op, 0)));
  if (!holds.ptr)
    return false;
  MlirBlock after = llvm_if(b, llvm_compare(b, NE, holds, llvm_integer(b, I32, 0, 1)));
  bool is_lowered = lower_block(l, op_block(op, 1));
  llvm_jump(b, head);
  b->block = after;
  return is_lowered;
}

static bool lower_branches(Lowerer *l, Op op) {
  Builder *b = &l->b;
  Value index = read_condition(l, op);
  if (!index.ptr)
    return false;
  MlirBlock after = llvm_block(b);
  for (int branch = 0; branch < region_count(op); branch++) {
    MlirBlock otherwise = after;
    if (branch < region_count(op) - 1)
      otherwise = llvm_if(b, llvm_compare(b, EQ, index, llvm_integer(b, I32, branch, 1)));
    if (!lower_block(l, op_block(op, branch)))
      return false;
    llvm_jump(b, after);
    b->block = otherwise;
  }
  return true;
}

// The stride and the size of each axis.
static json_t *group_axes_json(Program *program, Op op) {
  AxisList axes = group_axes(program, op);
  json_t *list = json_array();
  for (int i = 0; i < axes.count; i++)
    json_array_append_new(list, json_pack("[ii]", axes.axes[i].stride, axes.axes[i].size));
  return list;
}

static bool lower_call(Lowerer *l, Op op) {
  OpKind kind = op_kind(op);
  json_t *attributes = kind == OP_KERNEL   ? kernel_attributes(&l->kernels, op)
                       : kind == OP_CUSTOM ? custom_attributes(op)
                                           : step_attributes(op);
  if (!attributes)
    return false;
  if (kind == OP_KERNEL && json_object_size(attributes) == 0) {
    json_decref(attributes);
    return true;
  }
  if (kind == OP_RAGGED_ALL_TO_ALL)
    json_object_set_new(attributes, "axes", group_axes_json(l->manifest->program, op));
  bool is_wait = kind == OP_WAIT;
  Op wait = awaited_by(op);
  if (wait.ptr)
    json_object_set_new(attributes, "async", json_true());
  if (is_wait)
    json_object_set_new(attributes, "launch",
                        json_integer(GPOINTER_TO_INT(g_hash_table_lookup(l->launches, op.ptr))));
  const char *name = op_short_name(op);
  int step = manifest_step(l->manifest, name, op, is_wait ? 0 : operand_count(op),
                           is_wait ? 0 : result_count(op), attributes);
  if (wait.ptr)
    g_hash_table_insert(l->launches, wait.ptr, GINT_TO_POINTER(step));
  call_step(l, name, step, NO_TYPE);
  return step >= 0;
}

static bool lower_block(Lowerer *l, MlirBlock block) {
  FOR_EACH_OP(op, block) {
    const OpInfo *info = op_info(op);
    l->b.location = op_location(op);
    if ((is_control_flow(op) && !(is_loop(op) ? lower_loop : lower_branches)(l, op)) ||
        ((info->lowering == LOWER_RUNTIME || info->kind == OP_WAIT) && !lower_call(l, op)))
      return false;
  }
  return true;
}

static bool lower_function(Lowerer *l, Op function, int number) {
  MlirContext context = l->module.program->context;
  if (!check_runnable(op_block(function, 0)))
    return false;
  manifest_begin_function(l->manifest, function);
  g_autofree char *name = g_strdup_printf(ENTRY_SYMBOL, number);
  Op entry =
      llvm_function(&l->module, name, NO_TYPE, COUNTED(MlirType, llvm_pointer(&l->module, 0)));
  // Optimising thousands of calls in a row takes seconds, and gains nothing.
  set_attr(entry, "optimize_none", flag_attr(context, true));
  set_attr(entry, "no_inline", flag_attr(context, true));
  l->b = llvm_define(&l->module, entry);
  l->rank = block_argument(l->b.block, 0);
  bool is_lowered = lower_block(l, op_block(function, 0));
  llvm_return(&l->b);
  return is_lowered;
}

static void define_bytes(Builder *module, const char *name, const char *bytes, size_t length) {
  MlirContext context = module->program->context;
  llvm_global(module, name, mlirLLVMArrayTypeGet(llvm_type(module, I8, 1), (unsigned)length),
              ATTRS({"value", mlirStringAttrGet(context, mlirStringRefCreate(bytes, length))},
                    {"constant", flag_attr(context, true)},
                    {"alignment", int_attr(context, BUFFER_ALIGNMENT)}));
}

static bool define_data(Builder *module, const Manifest *manifest) {
  if (manifest->constants->len > INT32_MAX)
    return error_at(module->location,
                    "the constants take more than 2 GiB; make them frozen arguments");
  g_autofree char *text = json_dumps(manifest->root, JSON_COMPACT);
  define_bytes(module, MANIFEST_SYMBOL, text, strlen(text) + 1);
  define_bytes(module, CONSTANTS_SYMBOL, manifest->constants->str, manifest->constants->len);
  return true;
}

static Builder device_module(Builder *host) {
  Op module =
      build_named(host, "builtin.module", NO_VALUES, NULL, 0,
                  ATTRS({"sym_name", string_attr(host->program->context, DEVICE_SYMBOL)}), 1);
  Builder device = *host;
  enter_region(&device, module, 0);
  return device;
}

static bool check_port_types(Op function) {
  for (Side side = SIDE_ARGUMENT; side <= SIDE_RESULT; side++)
    for (int i = 0; i < port_count(function, side); i++) {
      MlirAttribute type = port_attr(function, side, i, CARRIED_ATTRIBUTE);
      if (!type.ptr)
        continue;
      g_autoptr(GString) text = g_string_new("");
      mlirAttributePrint(type, append_to_string, text);
      return error_at(mlirValueGetLocation(port_value(function, side, i)),
                      "unsupported element type in %s: a native library cannot take or return it",
                      text->str);
    }
  return true;
}

static bool lower_module(Lowerer *l) {
  int count = 0;
  FOR_EACH_ENTRY(function, l->module.program) {
    if (!lower_function(l, function, count++))
      return false;
  }
  return define_data(&l->module, l->manifest);
}

bool lower_to_runtime(Program *program, const Options *options) {
  FOR_EACH_ENTRY(function, program) {
    if (!check_port_types(function))
      return false;
  }
  MlirBlock body = mlirModuleGetBody(program->module);
  MlirLocation location = op_location(module_op(program));
  g_auto(GStrv) features = cpu_features(options, location);
  if (!features)
    return false;
  mlirContextGetOrLoadDialect(program->context, ref("llvm"));
  g_autoptr(GArray) replaced = block_ops(body);

  bool is_cuda = options->target == TARGET_CUDA;
  g_autoptr(Manifest) manifest = manifest_new(program, is_cuda ? "cuda" : "cpu", features);
  g_autoptr(GHashTable) declared = g_hash_table_new(g_str_hash, g_str_equal);
  g_autoptr(GHashTable) launches = g_hash_table_new(NULL, NULL);
  Lowerer l = {manifest, .module = {program, body, NO_OP, location}, .declared = declared,
               .launches = launches};
  g_autoptr(GHashTable) steps = g_hash_table_new_full(NULL, NULL, NULL, release_json);
  l.kernels = is_cuda ? (Kernels){manifest, device_module(&l.module), define_cuda_kernel, steps}
                      : (Kernels){manifest, l.module, define_cpu_kernel, steps};
  bool is_lowered = declare_custom_functions(&l.module, options) && lower_module(&l);
  for (guint i = 0; is_lowered && i < replaced->len; i++)
    mlirOperationDestroy(g_array_index(replaced, Op, i));
  return is_lowered;
}
