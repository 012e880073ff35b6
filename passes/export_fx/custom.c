// A custom op calls a graph of its own, which Python traces from the op's description at the local
// shapes. That graph returns new memory.
#include "passes/export_fx/speller.h"

#include "lib/support/text.h"

static json_t *types_json(Speller *s, Op op, int first, int count) {
  json_t *list = json_array();
  for (int tensor = first; tensor < first + count; tensor++) {
    Shape shape = shape_of(s->program, tensor_of(op, tensor));
    json_t *dims = json_array();
    for (int dim = 0; dim < shape.rank; dim++)
      json_array_append_new(dims, json_integer(shape.dims[dim]));
    json_array_append_new(list, json_pack("[so]", dtype_name(held_type(shape.type)), dims));
  }
  return list;
}

static json_t *flags_json(MlirAttribute flags) {
  json_t *list = flags.ptr ? json_array() : json_null();
  for (intptr_t i = 0; flags.ptr && i < mlirDenseArrayGetNumElements(flags); i++)
    json_array_append_new(list, json_boolean(mlirDenseBoolArrayGetElement(flags, i)));
  return list;
}

Call *spell_custom_call(Speller *s, Op op) {
  if (!attr_flag(op, "pytorch")) {
    error_at(op_location(op), "%s cannot run on PyTorch", op_label(op));
    return NULL;
  }
  g_autofree char *location = location_text(op_location(op));
  json_t *description =
      json_pack("{so so so so so so so}", "name", text_json(op_label(op)), "location",
                text_json(location), "call", text_json(attr_string(op, "pytorch")), "operands",
                types_json(s, op, 0, operand_count(op)), "results",
                types_json(s, op, operand_count(op), result_count(op)), "cotangents",
                flags_json(attr(op, "cotangents")), "wanted", flags_json(attr(op, "wanted")));
  char *text = json_dumps(description, 0);
  g_autofree Call **inputs = operand_calls(s, op);
  Call *call = emit(s->listing, (Shape){0}, "shardc.call_custom", "{'custom': %s}, [%V]", text,
                    inputs, operand_count(op));
  free(text);
  json_decref(description);
  return define_items(s, op, call);
}
