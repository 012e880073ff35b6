#include "lib/target/codegen.h"

#include "lib/ir/dialect.h"
#include "lib/ir/ir.h"
#include "lib/target/x86.h"

#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <mlir-c/Target/LLVMIR.h>

#ifdef __x86_64__
#define BASELINE_CPU "x86-64"
#else
#define BASELINE_CPU "generic"
#endif

// The instruction sets that help kernels. LLVM gets no others, so the manifest's list is exact.
static const char *const useful_features[] = {
    "sse4.2", "popcnt",  "avx",      "avx2",     "fma",      "f16c",    "bmi",
    "bmi2",   "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"};

// Kernels arrive vectorised and with their invariants hoisted, so they need only tidying.
static const char optimisations[] = "function(mem2reg,early-cse,simplifycfg)";

static bool host_has(const char *feature) {
  char *features = LLVMGetHostCPUFeatures();
  g_auto(GStrv) list = g_strsplit(features, ",", -1);
  LLVMDisposeMessage(features);
  g_autofree char *enabled = g_strconcat("+", feature, NULL);
  return g_strv_contains((const char *const *)list, enabled);
}

GStrv cpu_features(const Options *options, MlirLocation location) {
  const char *cpu = g_strcmp0(options->cpu, "native") == 0 ? NULL : options->cpu;
  if (cpu && !g_str_equal(cpu, BASELINE_CPU) &&
      !(g_str_equal(BASELINE_CPU, "x86-64") && x86_cpu_has(cpu, "sse2"))) {
    error_at(location, "unknown CPU \"%s\"; LLVM's names are like \"%s\"", cpu, BASELINE_CPU);
    return NULL;
  }
  g_autoptr(GStrvBuilder) features = g_strv_builder_new();
  for (size_t i = 0; options->target == TARGET_CPU && i < G_N_ELEMENTS(useful_features); i++)
    if (cpu ? x86_cpu_has(cpu, useful_features[i]) : host_has(useful_features[i]))
      g_strv_builder_add(features, useful_features[i]);
  return g_strv_builder_end(features);
}

static LLVMTargetMachineRef create_machine(const char *triple, const char *cpu,
                                           const char *features, MlirLocation location) {
  LLVMTargetRef target;
  char *message;
  if (!LLVMGetTargetFromTriple(triple, &target, &message))
    return LLVMCreateTargetMachine(target, triple, cpu, features, LLVMCodeGenLevelDefault,
                                   LLVMRelocPIC, LLVMCodeModelDefault);
  error_at(location, "LLVM cannot compile for %s: %s", triple, message);
  LLVMDisposeMessage(message);
  return NULL;
}

LLVMTargetMachineRef host_machine(const Options *options, MlirLocation location) {
  g_auto(GStrv) features = cpu_features(options, location);
  if (!features)
    return NULL;
  g_autoptr(GString) enabled = g_string_new(NULL);
  for (char **feature = features; *feature; feature++)
    g_string_append_printf(enabled, "%s+%s", enabled->len ? "," : "", *feature);
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  char *triple = LLVMGetDefaultTargetTriple();
  LLVMTargetMachineRef machine = create_machine(triple, BASELINE_CPU, enabled->str, location);
  LLVMDisposeMessage(triple);
  return machine;
}

// The driver compiles this PTX for any later card too.
LLVMTargetMachineRef device_machine(MlirLocation location) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  return create_machine("nvptx64-nvidia-cuda", "sm_80", "+ptx70", location);
}

LLVMModuleRef translate_module(MlirOperation module, LLVMContextRef context) {
  register_llvm_translation(mlirOperationGetContext(module));
  return mlirTranslateModuleToLLVMIR(module, context);
}

static bool optimise(LLVMTargetMachineRef machine, LLVMModuleRef module, MlirLocation location) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, optimisations, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (!error)
    return true;
  char *message = LLVMGetErrorMessage(error);
  error_at(location, "LLVM cannot optimise the kernels: %s", message);
  LLVMDisposeErrorMessage(message);
  return false;
}

GString *generate_code(LLVMTargetMachineRef machine, LLVMModuleRef module, LLVMCodeGenFileType type,
                       MlirLocation location) {
  char *triple = LLVMGetTargetMachineTriple(machine), *message;
  LLVMSetTarget(module, triple);
  LLVMDisposeMessage(triple);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  if (!optimise(machine, module, location))
    return NULL;
  LLVMMemoryBufferRef buffer;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, type, &message, &buffer)) {
    error_at(location, "LLVM cannot generate code: %s", message);
    LLVMDisposeMessage(message);
    return NULL;
  }
  GString *code = g_string_new_len(LLVMGetBufferStart(buffer), (gssize)LLVMGetBufferSize(buffer));
  LLVMDisposeMemoryBuffer(buffer);
  return code;
}
