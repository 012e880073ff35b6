#include "lib/ops/ops.h"

#include "lib/ir/dialect.h"
#include "lib/ops/families/families.h"

#include <mlir-c/Dialect/Func.h>
#include <mlir-c/Dialect/LLVM.h>

static const OpInfo *const families[] = {
    arithmetic_ops, attention_ops, cast_ops,     concatenate_ops, convolution_ops, ctc_ops,
    custom_ops,     einsum_ops,    halo_ops,     grid_sample_ops, grouped_ops,     indexing_ops,
    logic_ops,      loss_ops,      lowering_ops, manual_ops,      math_ops,        norm_ops,
    pad_ops,        pooling_ops,   ragged_ops,   rank_ops,        reduction_ops,   reshard_ops,
    scan_ops,       search_ops,    shape_ops,    slice_ops,       softmax_ops,     source_ops,
    special_ops,    structure_ops, NULL,
};

MlirContext context_create(void) {
  static gsize is_registered;
  if (g_once_init_enter(&is_registered)) {
    register_ops(families);
    g_once_init_leave(&is_registered, 1);
  }
  MlirContext context = mlirContextCreateWithThreading(false);
  mlirContextSetAllowUnregisteredDialects(context, true);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__spmd__(), context);
  mlirDialectHandleLoadDialect(mlirGetDialectHandle__func__(), context);
  // The LLVM dialect is slow to load, so it waits until something names it.
  mlirDialectHandleRegisterDialect(mlirGetDialectHandle__llvm__(), context);
  return context;
}
