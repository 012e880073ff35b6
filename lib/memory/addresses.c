#include "lib/memory/addresses.h"

#include "lib/memory/storage.h"

static const char *const space_names[] = {"arena", "result", "argument", "constant"};

void set_addresses(Op op, const Address *addresses) {
  MlirContext context = mlirOperationGetContext(op);
  g_autofree MlirAttribute *list = g_new(MlirAttribute, result_count(op));
  for (int i = 0; i < result_count(op); i++) {
    MlirAttribute fields[] = {string_attr(context, space_names[addresses[i].space]),
                              int_attr(context, addresses[i].index),
                              int_attr(context, addresses[i].offset)};
    list[i] = mlirArrayAttrGet(context, G_N_ELEMENTS(fields), fields);
  }
  set_attr(op, "spmd.homes", mlirArrayAttrGet(context, result_count(op), list));
}

static MlirAttribute list_element(MlirAttribute list, intptr_t index) {
  bool has_it =
      list.ptr && mlirAttributeIsAArray(list) && index < mlirArrayAttrGetNumElements(list);
  return has_it ? mlirArrayAttrGetElement(list, index) : NO_ATTR;
}

static int64_t list_number(MlirAttribute list, intptr_t index) {
  MlirAttribute number = list_element(list, index);
  bool is_i64 = number.ptr && mlirAttributeIsAInteger(number) &&
                mlirTypeEqual(mlirAttributeGetType(number),
                              mlirIntegerTypeGet(mlirAttributeGetContext(number), 64));
  return is_i64 ? mlirIntegerAttrGetValueInt(number) : -1;
}

bool find_address(Value value, Address *address) {
  value = storage_of(value);
  Op op = value_owner(value);
  OpKind kind = op_kind(op);
  if (kind == OP_FUNC || kind == OP_CONSTANT) {
    *address = (Address){kind == OP_FUNC ? SPACE_ARGUMENT : SPACE_CONSTANT, value_number(value)};
    return true;
  }
  MlirAttribute fields = list_element(attr(op, "spmd.homes"), value_number(value));
  *address =
      (Address){SPACE_ARENA, (int)MIN(list_number(fields, 1), INT32_MAX), list_number(fields, 2)};
  while (address->space < SPACE_CONSTANT &&
         g_strcmp0(string_value(list_element(fields, 0)), space_names[address->space]) != 0)
    address->space++;
  return address->space < SPACE_CONSTANT && address->index >= 0 && address->offset >= 0;
}
