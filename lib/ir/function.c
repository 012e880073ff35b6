#include "lib/ir/function.h"

static const char *const port_lists[] = {[SIDE_ARGUMENT] = "arg_attrs",
                                         [SIDE_RESULT] = "res_attrs"};

const char *function_name(Op function) {
  return attr_string(function, "sym_name");
}

bool function_is_entry(Op function) {
  const char *visibility = attr_string(function, "sym_visibility");
  // JAX leaves public the comparator of a custom call, which ends in a stablehlo.return.
  return (!visibility || g_str_equal(visibility, "public")) && op_block(function, 0).ptr &&
         function_return(function).ptr;
}

Op function_return(Op function) {
  return mlirBlockGetTerminator(op_block(function, 0));
}

int port_count(Op function, Side side) {
  return side == SIDE_ARGUMENT ? argument_count(op_block(function, 0))
                               : operand_count(function_return(function));
}

Value port_value(Op function, Side side, int index) {
  return side == SIDE_ARGUMENT ? block_argument(op_block(function, 0), index)
                               : operand(function_return(function), index);
}

MlirAttribute port_attrs(Op function, Side side, int index) {
  MlirAttribute list = attr(function, port_lists[side]);
  return list.ptr ? mlirArrayAttrGetElement(list, index) : list;
}

MlirAttribute port_attr(Op function, Side side, int index, const char *name) {
  MlirAttribute attrs = port_attrs(function, side, index);
  return attrs.ptr ? mlirDictionaryAttrGetElementByName(attrs, ref(name)) : attrs;
}

static MlirAttribute dictionary_with(MlirContext context, MlirAttribute old, const char *name,
                                     MlirAttribute value) {
  intptr_t old_count = old.ptr ? mlirDictionaryAttrGetNumElements(old) : 0, count = 0;
  g_autofree MlirNamedAttribute *entries = g_new(MlirNamedAttribute, old_count + 1);
  MlirIdentifier key = mlirIdentifierGet(context, ref(name));
  for (intptr_t i = 0; i < old_count; i++) {
    entries[count] = mlirDictionaryAttrGetElement(old, i);
    count += !mlirIdentifierEqual(entries[count].name, key);
  }
  if (value.ptr)
    entries[count++] = mlirNamedAttributeGet(key, value);
  return mlirDictionaryAttrGet(context, count, entries);
}

void set_port_attrs(Op function, Side side, const char *name, const MlirAttribute *values) {
  MlirContext context = mlirOperationGetContext(function);
  MlirAttribute old = attr(function, port_lists[side]);
  int count = port_count(function, side);
  if (count == 0)
    return;
  g_autofree MlirAttribute *dictionaries = g_new(MlirAttribute, count);
  for (int i = 0; i < count; i++)
    dictionaries[i] =
        dictionary_with(context, old.ptr ? mlirArrayAttrGetElement(old, i) : old, name, values[i]);
  set_attr(function, port_lists[side], mlirArrayAttrGet(context, count, dictionaries));
}

const char *port_name(Program *program, Op function, Side side, int index) {
  const char *name = string_value(port_attr(function, side, index, "spmd.name"));
  if (name)
    return name;
  char numbered[32];
  g_snprintf(numbered, sizeof numbered, "%s%d", side == SIDE_ARGUMENT ? "arg" : "result", index);
  return program_intern_text(program, numbered);
}

bool argument_is_frozen(Op function, int index) {
  return port_attr(function, SIDE_ARGUMENT, index, "spmd.frozen").ptr;
}

bool port_is_backward(Op function, Side side, int index) {
  return port_attr(function, side, index, "spmd.backward").ptr;
}

StateKind argument_state(Op function, int index) {
  static const char *const names[] = {
      [STATE_ZEROS] = "zeros", [STATE_LOADED] = "loaded", [STATE_TRAINED] = "trained"};
  const char *name = string_value(port_attr(function, SIDE_ARGUMENT, index, "spmd.state"));
  StateKind kind = STATE_TRAINED;
  while (kind != STATE_UNSPECIFIED && g_strcmp0(name, names[kind]) != 0)
    kind--;
  return kind;
}

int updated_argument(Op function, int result_index) {
  MlirAttribute index = port_attr(function, SIDE_RESULT, result_index, "spmd.updates");
  return index.ptr ? (int)mlirIntegerAttrGetValueInt(index) : -1;
}

int tied_argument(Op function, int result_index) {
  MlirAttribute index = port_attr(function, SIDE_RESULT, result_index, "spmd.sharded_like");
  return index.ptr ? (int)mlirIntegerAttrGetValueInt(index)
                   : updated_argument(function, result_index);
}

GHashTable *parameter_names(Program *program) {
  GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);
  FOR_EACH_ENTRY(function, program) {
    for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
      if (argument_is_frozen(function, i))
        g_hash_table_add(names, (char *)port_name(program, function, SIDE_ARGUMENT, i));
    for (int i = 0; i < port_count(function, SIDE_RESULT); i++) {
      int updated = updated_argument(function, i);
      if (updated >= 0)
        g_hash_table_add(names, (char *)port_name(program, function, SIDE_ARGUMENT, updated));
    }
  }
  return names;
}

static MlirType *port_types(Op function, Side side) {
  MlirType *types = g_new(MlirType, port_count(function, side));
  for (int i = 0; i < port_count(function, side); i++)
    types[i] = type_of(port_value(function, side, i));
  return types;
}

void function_update_type(Op function) {
  g_autofree MlirType *arguments = port_types(function, SIDE_ARGUMENT);
  g_autofree MlirType *results = port_types(function, SIDE_RESULT);
  MlirType type =
      mlirFunctionTypeGet(mlirOperationGetContext(function), port_count(function, SIDE_ARGUMENT),
                          arguments, port_count(function, SIDE_RESULT), results);
  set_attr(function, "function_type", mlirTypeAttrGet(type));
}
