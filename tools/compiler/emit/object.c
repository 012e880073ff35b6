// Compiles a lowered module, and adds the ShardcModel that points to its parts.
#include "lib/ir/ir.h"
#include "lib/target/codegen.h"
#include "lib/target/symbols.h"
#include "shardc/abi.h"
#include "tools/compiler/emit/products.h"

#include <llvm-c/Core.h>

static LLVMValueRef define(LLVMModuleRef module, const char *name, LLVMValueRef value,
                           LLVMLinkage linkage) {
  LLVMValueRef global = LLVMAddGlobal(module, LLVMTypeOf(value), name);
  LLVMSetInitializer(global, value);
  LLVMSetGlobalConstant(global, true);
  LLVMSetLinkage(global, linkage);
  return global;
}

// An array of the functions named `pattern` with 0, 1, ... They become internal to the library.
static LLVMValueRef define_table(LLVMModuleRef module, const char *name, const char *pattern) {
  g_autoptr(GPtrArray) functions = g_ptr_array_new();
  for (;;) {
    g_autofree char *symbol = g_strdup_printf(pattern, (int)functions->len);
    LLVMValueRef function = LLVMGetNamedFunction(module, symbol);
    if (!function)
      break;
    LLVMSetLinkage(function, LLVMInternalLinkage);
    g_ptr_array_add(functions, function);
  }
  LLVMTypeRef pointer = LLVMPointerTypeInContext(LLVMGetModuleContext(module), 0);
  return define(module, name,
                LLVMConstArray2(pointer, (LLVMValueRef *)functions->pdata, functions->len),
                LLVMInternalLinkage);
}

// A ShardcCustomEntry for each function that the module declares for a custom op, and one of zeros.
static LLVMValueRef define_custom_functions(LLVMModuleRef module) {
  LLVMContextRef context = LLVMGetModuleContext(module);
  g_autoptr(GPtrArray) fields = g_ptr_array_new();
  for (LLVMValueRef function = LLVMGetFirstFunction(module); function;
       function = LLVMGetNextFunction(function)) {
    size_t length;
    const char *name = LLVMGetValueName2(function, &length);
    if (!g_str_has_prefix(name, CUSTOM_PREFIX))
      continue;
    g_ptr_array_add(fields,
                    define(module, "name", LLVMConstStringInContext2(context, name, length, false),
                           LLVMInternalLinkage));
    g_ptr_array_add(fields, function);
  }
  LLVMTypeRef pointer = LLVMPointerTypeInContext(context, 0);
  g_ptr_array_add(fields, LLVMConstNull(pointer));
  g_ptr_array_add(fields, LLVMConstNull(pointer));
  return define(module, "custom_functions",
                LLVMConstArray2(pointer, (LLVMValueRef *)fields->pdata, fields->len),
                LLVMInternalLinkage);
}

// In the order of ShardcModel's fields. `ptx` is NULL for the CPU.
static LLVMValueRef model_fields(LLVMModuleRef module, const GString *ptx) {
  LLVMContextRef context = LLVMGetModuleContext(module);
  LLVMTypeRef i64 = LLVMInt64TypeInContext(context);
  LLVMValueRef none = LLVMConstNull(LLVMPointerTypeInContext(context, 0));
  LLVMValueRef constants = LLVMGetNamedGlobal(module, CONSTANTS_SYMBOL);
  LLVMValueRef fields[] = {
      LLVMConstInt(i64, SHARDC_ABI_VERSION, false),
      LLVMAddGlobal(module, i64, ptx ? "shardc_cuda_backend" : "shardc_cpu_backend"),
      LLVMGetNamedGlobal(module, MANIFEST_SYMBOL),
      constants,
      LLVMConstInt(i64, LLVMGetArrayLength2(LLVMGlobalGetValueType(constants)), false),
      define_table(module, "entries", ENTRY_SYMBOL),
      ptx ? none : define_table(module, "kernels", KERNEL_SYMBOL),
      ptx ? define(module, "ptx", LLVMConstStringInContext2(context, ptx->str, ptx->len, false),
                   LLVMInternalLinkage)
          : none,
      define_custom_functions(module),
  };
  return LLVMConstStructInContext(context, fields, G_N_ELEMENTS(fields), false);
}

// Generates code, and frees the machine and the module. Either may be NULL after an error.
static GString *finish(LLVMTargetMachineRef machine, LLVMModuleRef module, LLVMCodeGenFileType type,
                       MlirLocation location) {
  GString *code = machine && module ? generate_code(machine, module, type, location) : NULL;
  g_clear_pointer(&module, LLVMDisposeModule);
  g_clear_pointer(&machine, LLVMDisposeTargetMachine);
  return code;
}

static GString *compile_in(LLVMContextRef context, Program *program, const Options *options,
                           const char *symbol, bool is_shared) {
  Op host = module_op(program), device = find_declaration(program, DEVICE_SYMBOL);
  MlirLocation location = op_location(host);
  g_autoptr(GString) ptx = NULL;
  if (device.ptr && !(ptx = finish(device_machine(location), translate_module(device, context),
                                   LLVMAssemblyFile, location)))
    return NULL;
  LLVMModuleRef module = translate_module(host, context);
  if (module) {
    LLVMValueRef model = define(module, symbol, model_fields(module, ptx), LLVMExternalLinkage);
    if (is_shared && !g_str_equal(symbol, "shardc_model"))
      LLVMAddAlias2(module, LLVMGlobalGetValueType(model), 0, model, "shardc_model");
  }
  return finish(host_machine(options, location), module, LLVMObjectFile, location);
}

GString *compile_object(Program *program, const Options *options, const char *symbol,
                        bool is_shared) {
  LLVMContextRef context = LLVMContextCreate();
  GString *object = compile_in(context, program, options, symbol, is_shared);
  LLVMContextDispose(context);
  return object;
}
