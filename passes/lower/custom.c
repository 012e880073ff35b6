#include "passes/lower/custom.h"

#include "lib/ir/interfaces.h"
#include "lib/kernel/llvm.h"
#include "lib/support/text.h"
#include "lib/target/symbols.h"

#include <math.h>

static char *function_name_of(Op op) {
  char *name = g_strconcat(CUSTOM_PREFIX, op_label(op), NULL);
  return g_strcanon(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
}

static bool check_callable(Op op, const char *name, const Options *options) {
  const char *source = attr_string(op, "stablehlo");
  if (attr_flag(op, "needs_framework"))
    return error_at(op_location(op), "%s is not supported in a native library, only by %s%s",
                    op_label(op), attr_flag(op, "pytorch") ? "shardc.parallelize" : "shardc.jit",
                    source && strstr(source, "complex<") ? ": it works on complex numbers" : "");
  return options->link_with ||
         error_at(op_location(op),
                  "%s is not supported in a native library, unless you define the C function %s "
                  "and pass its file to --link-with",
                  op_label(op), name);
}

bool declare_custom_functions(Builder *module, const Options *options) {
  g_autoptr(GArray) ops = ops_of_kind(module->program, OP_CUSTOM);
  g_autoptr(GHashTable) first_ops = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
  bool is_declared = true;
  FOR_EACH_ITEM(Op, op, ops) {
    g_autofree char *name = function_name_of(*op);
    Op first = {g_hash_table_lookup(first_ops, name)};
    if (first.ptr && !g_str_equal(op_label(first), op_label(*op)))
      return error_at(op_location(*op), "%s and %s would both call the C function %s",
                      op_label(first), op_label(*op), name);
    if (first.ptr && attr_flag(first, "needs_framework") >= attr_flag(*op, "needs_framework"))
      continue;
    is_declared &= check_callable(*op, name, options);
    Builder b = *module;
    b.location = op_location(*op);
    if (is_declared)
      llvm_function(&b, name, llvm_pointer(&b, 0), COUNTED(MlirType, llvm_pointer(&b, 0)));
    g_hash_table_insert(first_ops, g_steal_pointer(&name), op->ptr);
  }
  return is_declared;
}

// JSON has no infinity or NaN, so those are written as text.
static json_t *option_json(MlirNamedAttribute option) {
  MlirAttribute value = option.attribute;
  json_t *entry = json_pack("{so}", "name", text_json(mlirIdentifierStr(option.name).data));
  if (mlirAttributeIsAFloat(value)) {
    char text[G_ASCII_DTOSTR_BUF_SIZE];
    double real = mlirFloatAttrGetValueDouble(value);
    json_object_set_new(entry, "real",
                        isfinite(real) ? json_real(real)
                                       : json_string(g_ascii_dtostr(text, sizeof text, real)));
  } else if (mlirAttributeIsABool(value)) {
    json_object_set_new(entry, "integer", json_integer(mlirBoolAttrGetValue(value)));
  } else if (mlirAttributeIsAInteger(value)) {
    MlirType type = mlirAttributeGetType(value);
    bool is_unsigned = mlirTypeIsAInteger(type) && mlirIntegerTypeIsUnsigned(type);
    json_object_set_new(entry, "integer",
                        json_integer(is_unsigned ? (json_int_t)mlirIntegerAttrGetValueUInt(value)
                                                 : mlirIntegerAttrGetValueInt(value)));
  } else {
    g_autoptr(GString) text = g_string_new(string_value(value));
    if (!mlirAttributeIsAString(value))
      mlirAttributePrint(value, append_to_string, text);
    json_object_set_new(entry, "text", text_json(text->str));
  }
  return entry;
}

// The tensors that the function has a place for, each true if the op has it: `leading` that it
// always has, and then the `flags`.
static json_t *presence_json(intptr_t leading, MlirAttribute flags) {
  json_t *list = json_array();
  intptr_t count = leading + (flags.ptr ? mlirDenseArrayGetNumElements(flags) : 0);
  for (intptr_t i = 0; i < count; i++)
    json_array_append_new(
        list, json_boolean(i < leading || mlirDenseBoolArrayGetElement(flags, i - leading)));
  return list;
}

json_t *custom_attributes(Op op) {
  MlirAttribute options = attr(op, "options"), wanted = attr(op, "wanted");
  json_t *list = json_array();
  for (intptr_t i = 0; options.ptr && i < mlirDictionaryAttrGetNumElements(options); i++)
    json_array_append_new(list, option_json(mlirDictionaryAttrGetElement(options, i)));
  g_autofree char *name = function_name_of(op);
  intptr_t operands = wanted.ptr ? mlirDenseArrayGetNumElements(wanted) : operand_count(op);
  return json_pack("{ss so so so}", "function", name, "options", list, "has_operand",
                   presence_json(operands, attr(op, "cotangents")), "has_result",
                   presence_json(wanted.ptr ? 0 : result_count(op), wanted));
}
