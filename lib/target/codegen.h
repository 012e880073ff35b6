// LLVM's back ends: from a module in the LLVM dialect to machine code or PTX.
#pragma once

#include "lib/support/options.h"

#include <glib.h>
#include <llvm-c/TargetMachine.h>
#include <mlir-c/IR.h>

// The instruction sets beyond the baseline that the host code may use, which the runtime checks
// for. NULL after reporting an unknown CPU.
GStrv cpu_features(const Options *options, MlirLocation location);

// Each returns NULL after reporting an error at `location`.
LLVMTargetMachineRef host_machine(const Options *options, MlirLocation location);
LLVMTargetMachineRef device_machine(MlirLocation location);
LLVMModuleRef translate_module(MlirOperation module, LLVMContextRef context);
GString *generate_code(LLVMTargetMachineRef machine, LLVMModuleRef module, LLVMCodeGenFileType type,
                       MlirLocation location);
