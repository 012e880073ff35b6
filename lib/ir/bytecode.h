// Reads MLIR bytecode, whose nesting cannot be counted before it is read, as that of text can.
#pragma once

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

// Returns a module that MLIR has verified, and in which neither regions nor attributes, types and
// locations nest deeper than `max_nesting`; or a null module, after reporting an error.
MlirModule module_read_bytecode(MlirContext context, MlirStringRef data, MlirStringRef name,
                                int max_nesting);

#ifdef __cplusplus
}
#endif
