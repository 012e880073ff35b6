// Turns a partitioned program into one rank's own. See "Localization" in docs/passes.md.
#include "lib/ir/dialect.h"
#include "lib/sharding/groups.h"
#include "lib/sharding/layouts.h"
#include "lib/sharding/notation.h"
#include "passes/passes.h"

bool localize(Program *program, const Options *options G_GNUC_UNUSED) {
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    for (int i = 0; i < tensor_count(op); i++)
      if (!layout_is_whole(value_layout(program, tensor_of(op, i))))
        return op_error(op, "is sharded, and cannot be localized");
  }
  FOR_EACH_FUNCTION(function, program) {
    for (Side side = SIDE_ARGUMENT; side <= SIDE_RESULT; side++) {
      g_autofree MlirAttribute *extents = g_new(MlirAttribute, port_count(function, side));
      for (int i = 0; i < port_count(function, side); i++) {
        const Layout *layout = value_layout(program, port_value(function, side, i));
        extents[i] = extent_attr_get(program->context, extent_text(program, layout));
      }
      set_port_attrs(function, side, "spmd.extent", extents);
    }
  }
  return true;
}
