// Shows each op's sharding rule as an attribute, so that rules can be tested apart from planning.
#include "lib/sharding/rule.h"
#include "passes/passes.h"

bool print_rules(Program *program, const Options *options G_GNUC_UNUSED) {
  FOR_EACH_NESTED_OP(op, module_op(program)) {
    const Rule *rule = op_rule(program, op);
    if (rule)
      set_attr(op, "spmd.rule", string_attr(program->context, rule_text(program, rule)));
  }
  return true;
}
