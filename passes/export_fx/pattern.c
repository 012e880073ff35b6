#include "passes/export_fx/pattern.h"

#include "lib/ir/constant.h"
#include "lib/ir/interfaces.h"
#include "lib/sharding/values.h"

#include <math.h>

// Where the pattern that starts at `text` ends.
static const char *pattern_end(const char *text) {
  for (int depth = 0; *text && (depth || (*text != ' ' && *text != ')')); text++)
    depth += (*text == '(') - (*text == ')');
  return text;
}

// The value whose mean along the last dimension `op` takes, or NO_VALUE.
static Value mean_operand(Program *program, Op op) {
  Op sum = op_kind(op) == OP_DIV ? defining_op(operand(op, 0)) : NO_OP;
  double count;
  if (op_kind(sum) != OP_REDUCE || !attr_is(sum, "kind", "sum") ||
      !is_uniform_constant(operand(op, 1), &count))
    return NO_VALUE;
  Shape shape = shape_of(program, operand(sum, 0));
  bool is_mean = shape.rank > 0 && rank_of(result(sum, 0)) == shape.rank &&
                 attr_dim_mask(sum, shape.rank) == 1U << (shape.rank - 1) &&
                 count == (double)shape.dims[shape.rank - 1];
  return is_mean ? operand(sum, 0) : NO_VALUE;
}

static bool match_operands(Program *program, const char *text, Op op, bool swaps,
                           Bindings *bindings) {
  Bindings found = *bindings;
  for (int i = 0; *text == ' '; i++, text = pattern_end(text + 1))
    if (!match_pattern(program, text + 1, operand(op, swaps ? 1 - i : i), &found))
      return false;
  *bindings = found;
  return true;
}

static bool match_op(Program *program, const char *text, Op op, Bindings *bindings) {
  const char *operands = strchr(text, ' ');
  if (g_str_has_prefix(text, "mean ")) {
    Value x = mean_operand(program, op);
    return x.ptr && match_pattern(program, operands + 1, x, bindings);
  }
  if (!op.ptr)
    return false;
  const char *name = op_kind(op) == OP_COMPARE ? attr_string(op, "predicate") : op_short_name(op);
  if (!g_str_has_prefix(text, name) || text + strlen(name) != operands)
    return false;
  return match_operands(program, operands, op, false, bindings) ||
         (op_has(op, TRAIT_COMMUTATIVE) && match_operands(program, operands, op, true, bindings));
}

bool match_pattern(Program *program, const char *pattern, Value value, Bindings *bindings) {
  if (*pattern == '(')
    return match_op(program, pattern + 1, defining_op(value), bindings);
  if (!g_ascii_islower(*pattern)) {
    double wanted = g_ascii_strtod(pattern, NULL), number;
    return is_uniform_constant(value, &number) &&
           (number == wanted || (dtype_of(value) == SHARDC_F32 && number == (float)wanted));
  }
  Value *place = &bindings->at[*pattern - 'a'];
  if ((place->ptr && !same_value(*place, value)) ||
      (pattern[1] == '=' && !match_pattern(program, pattern + 2, value, bindings)))
    return false;
  *place = value;
  return true;
}
