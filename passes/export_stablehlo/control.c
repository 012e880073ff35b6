// Loops, branches and barriers, which have the same operands and regions in StableHLO.
#include "passes/export_stablehlo/exporter.h"

static bool spell_control(Builder *b, Op op, Value *results) {
  static const char *const names[OP_KIND_COUNT] = {
      [OP_WHILE] = "stablehlo.while",
      [OP_CASE] = "stablehlo.case",
      [OP_YIELD] = "stablehlo.return",
      [OP_BARRIER] = "stablehlo.optimization_barrier",
  };
  g_autofree Value *operands = g_new(Value, operand_count(op));
  int count = copy_operands(op, operands);
  copy_results(build_hlo_like(b, names[op_kind(op)], op, operands, count, NO_ATTRS), results);
  return true;
}

const Spelling control_spellings[] = {
    {OP_WHILE, spell_control},
    {OP_CASE, spell_control},
    {OP_YIELD, spell_control},
    {OP_BARRIER, spell_control},
    {0},
};
