#include "lib/ir/spelling.h"

#include "lib/sharding/values.h"

static void respell(Program *program, Value value) {
  MlirType type = mlirValueGetType(value);
  if (mlirTypeIsARankedTensor(type) && mlirRankedTensorTypeGetEncoding(type).ptr) {
    const Layout *layout = type_layout(program, type, mlirValueGetLocation(value));
    if (layout)
      mlirValueSetType(value, layout_type(program, layout));
  }
}

void respell_types(Program *program) {
  if (!program->symbols.count)
    return;
  g_autoptr(GArray) ops = collect_ops(mlirModuleGetOperation(program->module));
  for (guint i = 0; i < ops->len; i++) {
    Op op = g_array_index(ops, Op, i);
    if (op_kind(op) == OP_UNKNOWN || op_kind(op) == OP_CONSTANT)
      continue;
    for (int j = 0; j < result_count(op); j++)
      respell(program, result(op, j));
    for (int region = 0; region < region_count(op); region++) {
      MlirBlock block = op_block(op, region);
      for (int j = 0; block.ptr && j < argument_count(block); j++)
        respell(program, mlirBlockGetArgument(block, j));
    }
  }
  FOR_EACH_FUNCTION(function, program) {
    if (op_block(function, 0).ptr)
      function_update_type(function);
  }
}
