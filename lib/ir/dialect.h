// What dialect.cpp exposes. Each *_text function returns NULL for any other attribute.
#pragma once

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

MLIR_DECLARE_CAPI_DIALECT_REGISTRATION(Spmd, spmd);

// mlirModuleCreateParse, with a file name for the locations. The caller verifies the module.
MlirModule module_parse(MlirContext context, MlirStringRef text, MlirStringRef name);

// The C API only has one for all dialects, which would link them all.
void register_llvm_translation(MlirContext context);

MlirAttribute sharding_attr_get(MlirContext context, const char *text);
const char *sharding_attr_text(MlirAttribute attribute);
MlirAttribute extent_attr_get(MlirContext context, const char *text);
const char *extent_attr_text(MlirAttribute attribute);
MlirAttribute mesh_attr_get(MlirContext context, const char *text);
const char *mesh_attr_text(MlirAttribute attribute);
MlirAttribute axes_attr_get(MlirContext context, const char *text);
const char *axes_attr_text(MlirAttribute attribute);

#ifdef __cplusplus
}
#endif
