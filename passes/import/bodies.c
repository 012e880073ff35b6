// Works out what the small regions of reduce, scatter and sort compute, by spelling them out as
// text such as "add(a,b)" and comparing that with the known forms.
#include "passes/import/importer.h"

#include <math.h>
#include <string.h>

enum { LONGEST_FORM = 160 };

Op body_return(MlirBlock body) {
  Op op = mlirBlockGetFirstOperation(body);
  while (op_next(op).ptr)
    op = op_next(op);
  return op;
}

// The block arguments that the text calls a, b, c and d.
typedef struct {
  MlirBlock block;
  int positions[4];
} ArgumentNames;

static bool is_op(Op op, const char *name) {
  return op.ptr && strcmp(op_name(op), name) == 0;
}

static void spell_constant(Op op, GString *text) {
  MlirAttribute value = attr(op, "value");
  if (!value.ptr || !mlirAttributeIsADenseFPElements(value) ||
      !mlirDenseElementsAttrIsSplat(value)) {
    g_string_append_c(text, '?');
    return;
  }
  double number = mlirFloatAttrGetValueDouble(mlirDenseElementsAttrGetSplatValue(value));
  g_string_append(text, signbit(number) ? "?" : isnan(number) ? "nan" : number == 0 ? "0" : "?");
}

// JAX 0.10 constrains the scalars of a body where some axes are manual. A malformed chain may be a
// cycle.
static Value unconstrained(Value value) {
  for (int steps = 0; steps < LONGEST_FORM; steps++) {
    Op op = defining_op(value);
    if (!is_op(op, "sdy.sharding_constraint") || operand_count(op) != 1)
      break;
    value = operand(op, 0);
  }
  return value;
}

static void spell(const ArgumentNames *names, Value value, GString *text) {
  value = unconstrained(value);
  Op op = defining_op(value);
  if (text->len > LONGEST_FORM)
    return;
  if (!op.ptr) {
    char letter = '?';
    for (int i = 3; i >= 0; i--)
      if (mlirBlockEqual(mlirBlockArgumentGetOwner(value), names->block) &&
          mlirBlockArgumentGetArgNumber(value) == names->positions[i])
        letter = (char)('a' + i);
    g_string_append_c(text, letter);
  } else if (is_op(op, "stablehlo.constant")) {
    spell_constant(op, text);
  } else {
    const char *dot = strchr(op_name(op), '.');
    g_string_append(text, is_op(op, "stablehlo.compare") ? enum_word(op, "comparison_direction")
                          : dot                          ? dot + 1
                                                         : "?");
    for (int i = 0; i < operand_count(op); i++) {
      g_string_append_c(text, i ? ',' : '(');
      spell(names, operand(op, i), text);
    }
    g_string_append_c(text, ')');
  }
}

static bool reads_as(const ArgumentNames *names, Value value, const char *form) {
  g_autoptr(GString) text = g_string_new("");
  spell(names, value, text);
  return strcmp(text->str, form) == 0;
}

// The combiner that makes `value` of two arguments of a body, for elements of this type.
static const char *combiner_of(ArgumentNames names, Value value, DType type) {
  static const struct {
    const char *form, *kind, *boolean_kind;
  } known[] = {
      {"add(a,b)", "sum", "max"},
      {"multiply(a,b)", "product", "min"},
      {"maximum(a,b)", "max", "max"},
      {"minimum(a,b)", "min", "min"},
      {"or(a,b)", NULL, "max"},
      {"and(a,b)", NULL, "min"},
      {"b", "set", "set"},
      {"subtract(a,b)", "subtract", NULL},
  };
  g_autoptr(GString) text = g_string_new("");
  spell(&names, value, text);
  if (!g_str_has_prefix(text->str, "subtract")) // the others commute
    g_string_replace(text, "(b,a)", "(a,b)", 1);
  for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
    if (strcmp(text->str, known[i].form) == 0)
      return type == SHARDC_I1 ? known[i].boolean_kind : known[i].kind;
  return NULL;
}

const char *body_combiner(Op op, int index) {
  int count = result_count(op);
  ArgumentNames names = {op_block(op, 0), {index, count + index, -1, -1}};
  Op yield = body_return(names.block);
  if (operand_count(yield) != count || argument_count(names.block) != 2 * count)
    return NULL;
  return combiner_of(names, operand(yield, index), dtype_of(result(op, index)));
}

const char *scan_body_combiner(Op op) {
  ArgumentNames names = {op_block(op, 0), {0, 1, -1, -1}};
  Op yield = body_return(names.block);
  if (result_count(op) != 2 || operand_count(yield) != 2 || argument_count(names.block) != 2 ||
      operand(yield, 0).ptr != operand(yield, 1).ptr)
    return NULL;
  return combiner_of(names, operand(yield, 0), dtype_of(result(op, 0)));
}

const char *collective_body_combiner(Op op, DType type) {
  ArgumentNames names = {op_block(op, 0), {0, 1, -1, -1}};
  Op yield = body_return(names.block);
  if (operand_count(yield) != 1 || argument_count(names.block) != 2)
    return NULL;
  return combiner_of(names, operand(yield, 0), type);
}

bool body_is_argmax(Op op, bool *smallest) {
  // (a, b) and (c, d) are pairs of a value and its index.
  static const char *const forms[2][2] = {
      {"select(or(GT(a,c),NE(a,a)),a,c)",
       "select(or(or(GT(a,c),NE(a,a)),and(EQ(a,c),LT(b,d))),b,d)"},
      {"select(or(LT(a,c),NE(a,a)),a,c)",
       "select(or(or(LT(a,c),NE(a,a)),and(EQ(a,c),LT(b,d))),b,d)"},
  };
  ArgumentNames names = {op_block(op, 0), {0, 1, 2, 3}};
  Op yield = body_return(names.block);
  for (int i = 0; i < 2 && operand_count(yield) == 2; i++)
    if (reads_as(&names, operand(yield, 0), forms[i][0]) &&
        reads_as(&names, operand(yield, 1), forms[i][1])) {
      *smallest = i;
      return true;
    }
  return false;
}

bool body_selects_extreme(Op op, bool *smallest, bool *last_wins) {
  ArgumentNames select = {op_block(op, 0), {0, 1, -1, -1}};
  ArgumentNames scatter = {op_block(op, 1), {0, 1, -1, -1}};
  Op choice = body_return(select.block), sum = body_return(scatter.block);
  if (operand_count(choice) != 1 || operand_count(sum) != 1 ||
      g_strcmp0(combiner_of(scatter, operand(sum, 0), dtype_of(result(op, 0))), "sum") != 0)
    return false;
  Value test = unconstrained(operand(choice, 0));
  *smallest = reads_as(&select, test, "LE(a,b)") || reads_as(&select, test, "LT(a,b)");
  *last_wins = reads_as(&select, test, "GT(a,b)") || reads_as(&select, test, "LT(a,b)");
  return (*smallest || *last_wins || reads_as(&select, test, "GE(a,b)")) &&
         strcmp(enum_word(defining_op(test), "compare_type"), "TOTALORDER") != 0;
}

// Whether `test` compares two elements of one sort input. If so, fills in `key`.
static bool read_key(MlirBlock body, int inputs, Op test, SortKey *key) {
  if (!is_op(test, "stablehlo.compare") || operand_count(test) != 2)
    return false;
  const char *direction = enum_word(test, "comparison_direction");
  bool greater = strcmp(direction, "GT") == 0;
  if (!greater && strcmp(direction, "LT") != 0)
    return false;
  // JAX first maps -0 to 0 and all NaNs to one NaN; spmd.argsort does that itself.
  const char *const forms[] = {"a", "select(NE(a,a),nan,select(EQ(a,0),0,a))"};
  bool total = strcmp(enum_word(test, "compare_type"), "TOTALORDER") == 0;
  for (int position = 0; position < 2 * inputs; position++) {
    ArgumentNames left = {body, {position, -1, -1, -1}};
    ArgumentNames right = {left.block, {position ^ 1, -1, -1, -1}};
    for (int f = 0; f < 2; f++)
      if (reads_as(&left, operand(test, 0), forms[f]) &&
          reads_as(&right, operand(test, 1), forms[f])) {
        *key = (SortKey){position / 2, greater != position % 2, total && f == 0};
        return true;
      }
  }
  return false;
}

static Op input_op(Op op, const char *name, int index) {
  return is_op(op, name) && operand_count(op) == 2 ? defining_op(operand(op, index)) : NO_OP;
}

// A comparator of several keys has the form or(first is less, and(first is equal, the rest)).
int body_sort_keys(MlirBlock body, int inputs, SortKey *keys) {
  Op yield = body_return(body);
  Op order = operand_count(yield) == 1 ? defining_op(operand(yield, 0)) : NO_OP;
  for (int count = 0; count < inputs; count++) {
    if (read_key(body, inputs, order, &keys[count]))
      return count + 1;
    Op before = input_op(order, "stablehlo.or", 0), tie = input_op(order, "stablehlo.or", 1);
    Op equal = input_op(tie, "stablehlo.and", 0);
    if (!read_key(body, inputs, before, &keys[count]) || !is_op(equal, "stablehlo.compare") ||
        strcmp(enum_word(equal, "comparison_direction"), "EQ") != 0 || operand_count(equal) != 2 ||
        !same_value(operand(equal, 0), operand(before, 0)) ||
        !same_value(operand(equal, 1), operand(before, 1)))
      return 0;
    order = input_op(tie, "stablehlo.and", 1);
  }
  return 0;
}
