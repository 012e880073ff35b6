#include "tools/compiler/check/probes.h"

#include "lib/sharding/manual.h"

static void need_operands(GHashTable *needed, Op op) {
  for (int i = 0; i < operand_count(op); i++)
    g_hash_table_add(needed, (void *)operand(op, i).ptr);
  for (int region = 0; region < region_count(op); region++) {
    FOR_EACH_OP(inner, op_block(op, region)) {
      need_operands(needed, inner);
    }
  }
}

GArray *values_feeding(Program *program, Op function, int index) {
  g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
  g_hash_table_add(needed, (void *)port_value(function, SIDE_RESULT, index).ptr);
  g_autoptr(GArray) all = NEW_ARRAY(Value);
  FOR_EACH_OP(op, op_block(function, 0)) {
    for (int i = 0; i < result_count(op); i++)
      g_array_append_vals(all, (Value[]){result(op, i)}, 1);
  }
  for (guint i = all->len; i-- > 0;) {
    Value value = g_array_index(all, Value, i);
    if (g_hash_table_contains(needed, value.ptr))
      need_operands(needed, defining_op(value));
  }
  g_autoptr(Localities) localities = find_localities(program); // a local value cannot be returned
  GArray *values = NEW_ARRAY(Value);
  FOR_EACH_ITEM(Value, value, all) {
    if (g_hash_table_contains(needed, value->ptr) && !locality_of(localities, *value).manual)
      g_array_append_val(values, *value);
  }
  return values;
}

char *probe_name(int index) {
  return g_strdup_printf("shardc check probe %d", index);
}

void add_probes(Program *program, Op function, const Value *values, int count) {
  int old_count = port_count(function, SIDE_RESULT), total = old_count + count;
  MlirAttribute old_attrs = attr(function, "res_attrs");
  g_autofree Value *returned = g_new(Value, total);
  g_autofree MlirAttribute *attrs = g_new(MlirAttribute, total);
  for (int i = 0; i < old_count; i++) {
    returned[i] = port_value(function, SIDE_RESULT, i);
    attrs[i] = old_attrs.ptr ? mlirArrayAttrGetElement(old_attrs, i)
                             : mlirDictionaryAttrGet(program->context, 0, NULL);
  }
  for (int i = 0; i < count; i++) {
    g_autofree char *name = probe_name(i);
    MlirNamedAttribute named = {mlirIdentifierGet(program->context, ref("spmd.name")),
                                string_attr(program->context, name)};
    returned[old_count + i] = values[i];
    attrs[old_count + i] = mlirDictionaryAttrGet(program->context, 1, &named);
  }
  mlirOperationSetOperands(function_return(function), total, returned);
  set_attr(function, "res_attrs", mlirArrayAttrGet(program->context, total, attrs));
  function_update_type(function);
}
