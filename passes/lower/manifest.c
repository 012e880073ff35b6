#include "passes/lower/manifest.h"

#include "lib/memory/addresses.h"
#include "lib/memory/storage.h"
#include "lib/memory/usage.h"
#include "lib/sharding/values.h"
#include "lib/support/text.h"

#include <math.h>

int manifest_append(json_t *owner, const char *list, json_t *entry) {
  json_t *entries = json_object_get(owner, list);
  json_array_append_new(entries, entry);
  return (int)json_array_size(entries) - 1;
}

static bool find_number(GHashTable *numbers, const void *key, int64_t *number) {
  gpointer found;
  bool is_known = g_hash_table_lookup_extended(numbers, key, NULL, &found);
  *number = is_known ? (int64_t)GPOINTER_TO_SIZE(found) : -1;
  return is_known;
}

static int64_t keep_number(GHashTable *numbers, const void *key, int64_t number) {
  g_hash_table_insert(numbers, (void *)key, GSIZE_TO_POINTER(number));
  return number;
}

static json_t *axes_json(const AxisList *axes) {
  json_t *list = json_array();
  for (int i = 0; i < axes->count; i++)
    json_array_append_new(list, json_pack("[ii]", axes->axes[i].stride, axes->axes[i].size));
  return list;
}

int manifest_dim_sharding(Manifest *manifest, const DimSharding *sharding) {
  int64_t number;
  if (find_number(manifest->numbers, sharding, &number))
    return (int)number;
  json_t *parts = json_array();
  EACH_PART (part, sharding) {
    json_t *symbols = json_array();
    for (unsigned rest = size_symbols(part->size); rest; rest &= rest - 1)
      json_array_append_new(symbols, json_integer(__builtin_ctz(rest)));
    json_array_append_new(parts,
                          json_pack("{sIsoso}", "size", (json_int_t)size_constant(part->size),
                                    "symbols", symbols, "axes", axes_json(&part->axes)));
  }
  return (int)keep_number(manifest->numbers, sharding,
                          manifest_append(manifest->root, "cuts", parts));
}

static int layout_number(Manifest *manifest, Value value) {
  const Layout *layout = value_layout(manifest->program, value);
  int64_t number;
  if (find_number(manifest->numbers, layout, &number))
    return (int)number;
  json_t *dims = json_array();
  for (int dim = 0; dim < layout->rank; dim++)
    json_array_append_new(dims, json_integer(manifest_dim_sharding(manifest, layout->dims[dim])));
  json_t *entry = json_pack("{ssso}", "type", dtype_name(layout->type), "dims", dims);
  if (layout->combiner != COMBINE_NONE)
    json_object_update_new(entry, json_pack("{ssso}", "combiner", combiner_name(layout->combiner),
                                            "pending", axes_json(&layout->pending)));
  return (int)keep_number(manifest->numbers, layout,
                          manifest_append(manifest->root, "layouts", entry));
}

static int64_t constant_offset(Manifest *manifest, Value value) {
  MlirAttribute dense = attr(defining_op(value), "value");
  int64_t offset;
  if (find_number(manifest->numbers, dense.ptr, &offset))
    return offset;
  GString *bytes = manifest->constants;
  while (bytes->len % BUFFER_ALIGNMENT)
    g_string_append_c(bytes, 0);
  offset = keep_number(manifest->numbers, dense.ptr, (int64_t)bytes->len);
  DType type = dtype_of(value);
  const char *raw = mlirDenseElementsAttrGetRawData(dense);
  int64_t width = dtype_bytes(type), stride = mlirDenseElementsAttrIsSplat(dense) ? 0 : width;
  for (int64_t i = 0, count = mlirElementsAttrGetNumElements(dense); i < count; i++) {
    if (type == SHARDC_I1)
      g_string_append_c(bytes, mlirDenseElementsAttrGetBoolValue(dense, i));
    else
      g_string_append_len(bytes, raw + i * stride, width);
  }
  return offset;
}

static json_t *place_json(const char *space, int64_t at) {
  return json_pack("{sssI}", "space", space, "at", (json_int_t)at);
}

static json_t *address_json(Manifest *manifest, Address address) {
  if (address.space == SPACE_ARENA || address.space == SPACE_CONSTANT)
    return place_json(address.space == SPACE_ARENA ? "arena" : "constant", address.offset);
  const GPtrArray *ports = address.space == SPACE_RESULT ? manifest->results : manifest->arguments;
  json_t *place = (guint)address.index < ports->len ? json_copy(ports->pdata[address.index]) : NULL;
  if (place && address.offset)
    json_object_set_new(place, "offset", json_integer(address.offset));
  return place;
}

static json_t *tensor_number(Manifest *manifest, Value value) {
  Address address;
  if (!find_address(value, &address))
    return NULL;
  if (address.space == SPACE_CONSTANT)
    address.offset = constant_offset(manifest, storage_of(value));
  int64_t fields[] = {layout_number(manifest, value), address.space, address.index, address.offset},
          number;
  const void *key = program_intern(manifest->program, fields, sizeof fields);
  if (find_number(manifest->tensors, key, &number))
    return json_integer(number);
  json_t *tensor = address_json(manifest, address);
  if (!tensor)
    return NULL;
  json_object_set_new(tensor, "layout", json_integer(fields[0]));
  return json_integer(
      keep_number(manifest->tensors, key, manifest_append(manifest->function, "tensors", tensor)));
}

// NULL for what the runtime has no use for.
static json_t *attribute_json(MlirAttribute value) {
  if (mlirAttributeIsAUnit(value))
    return json_true();
  if (mlirAttributeIsAArray(value)) {
    json_t *list = json_array();
    for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(value); i++)
      json_array_append_new(list, attribute_json(mlirArrayAttrGetElement(value, i)));
    return list;
  }
  if (mlirAttributeIsAInteger(value))
    return json_integer(mlirIntegerAttrGetValueInt(value));
  if (mlirAttributeIsAFloat(value)) // the kernels that take one compute in f32
    return json_real((float)mlirFloatAttrGetValueDouble(value));
  if (mlirAttributeIsADenseI64Array(value)) {
    json_t *list = json_array();
    for (intptr_t i = 0; i < mlirDenseArrayGetNumElements(value); i++)
      json_array_append_new(list, json_integer(mlirDenseI64ArrayGetElement(value, i)));
    return list;
  }
  return mlirAttributeIsAString(value) ? text_json(string_value(value)) : NULL;
}

json_t *step_attributes(Op op) {
  json_t *attributes = json_object();
  for (intptr_t i = 0, count = mlirOperationGetNumAttributes(op); i < count; i++) {
    MlirNamedAttribute named = mlirOperationGetAttribute(op, i);
    const char *name = mlirIdentifierStr(named.name).data;
    if (!mlirOperationHasInherentAttributeByName(op, ref(name)) || g_str_equal(name, "reason") ||
        g_str_equal(name, "axes"))
      continue;
    if (mlirAttributeIsAFloat(named.attribute) &&
        !isfinite((float)mlirFloatAttrGetValueDouble(named.attribute))) {
      op_error(op, "needs a finite `%s`", name);
      json_decref(attributes);
      return NULL;
    }
    json_object_set_new(attributes, name,
                        g_str_equal(name, "dim")
                            ? json_integer(attr_dim(op, rank_of(operand(op, 0))))
                            : attribute_json(named.attribute));
  }
  return attributes;
}

int manifest_step(Manifest *manifest, const char *name, Op op, int operands, int results,
                  json_t *attributes) {
  g_autofree char *location = location_text(op_location(op));
  json_t *step = json_pack("{sss[]s[]soso}", "op", name, "operands", "results", "attributes",
                           attributes, "location", text_json(location));
  int number = manifest_append(manifest->function, "steps", step);
  for (int i = 0; i < operands + results; i++) {
    json_t *tensor =
        tensor_number(manifest, i < operands ? operand(op, i) : result(op, i - operands));
    if (!tensor) {
      op_error(op, "has a value without a valid spmd.homes; run --spmd-plan-memory first");
      return -1;
    }
    manifest_append(step, i < operands ? "operands" : "results", tensor);
  }
  return number;
}

static json_t *port_json(Manifest *manifest, Op function, Side side, int index) {
  return json_pack("{sssi}", "name", port_name(manifest->program, function, side, index), "layout",
                   layout_number(manifest, port_value(function, side, index)));
}

static void add_argument(Manifest *manifest, Op function, int index) {
  const char *name = port_name(manifest->program, function, SIDE_ARGUMENT, index);
  bool is_parameter = g_hash_table_contains(manifest->parameter_names, name);
  json_t *known = json_object_get(manifest->parameters, name);
  int64_t number = json_integer_value(known);
  if (!is_parameter) {
    number = manifest_append(manifest->function, "inputs",
                             port_json(manifest, function, SIDE_ARGUMENT, index));
  } else if (!known) {
    json_t *parameter = port_json(manifest, function, SIDE_ARGUMENT, index);
    json_object_set_new(parameter, "state", json_false());
    number = manifest_append(manifest->root, "parameters", parameter);
    json_object_set_new(manifest->parameters, name, json_integer(number));
  }
  g_ptr_array_add(manifest->arguments, place_json(is_parameter ? "parameter" : "input", number));
}

static void add_result(Manifest *manifest, Op function, int index) {
  json_t *output = port_json(manifest, function, SIDE_RESULT, index);
  int updated = updated_argument(function, index);
  if (updated >= 0) {
    json_t *number = json_object_get(manifest->arguments->pdata[updated], "at");
    json_object_set(output, "parameter", number);
    json_t *parameter =
        json_array_get(json_object_get(manifest->root, "parameters"), json_integer_value(number));
    json_object_set_new(parameter, "state", json_true());
    StateKind kind = argument_state(function, updated);
    if (kind == STATE_LOADED || kind == STATE_TRAINED)
      json_object_set_new(parameter, "loaded", json_true());
    if (kind == STATE_TRAINED)
      json_object_set_new(parameter, "trained", json_true());
  }
  g_ptr_array_add(manifest->results,
                  place_json("output", manifest_append(manifest->function, "outputs", output)));
}

void manifest_begin_function(Manifest *manifest, Op function) {
  manifest->function =
      json_pack("{sos[]s[]sIs[]s[]}", "name", text_json(function_name(function)), "inputs",
                "outputs", "arena_bytes", (json_int_t)arena_bytes(function), "tensors", "steps");
  manifest_append(manifest->root, "functions", manifest->function);
  g_hash_table_remove_all(manifest->tensors);
  g_ptr_array_set_size(manifest->arguments, 0);
  g_ptr_array_set_size(manifest->results, 0);
  for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
    add_argument(manifest, function, i);
  for (int i = 0; i < port_count(function, SIDE_RESULT); i++)
    add_result(manifest, function, i);
}

void release_json(gpointer json) {
  json_decref(json);
}

// A module's dictionary of strings, or NULL if it has none of that name.
static json_t *names_json(Program *program, const char *attribute) {
  MlirAttribute names = attr(module_op(program), attribute);
  json_t *object = names.ptr ? json_object() : NULL;
  for (intptr_t i = 0; object && i < mlirDictionaryAttrGetNumElements(names); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(names, i);
    json_object_set_new(object, mlirIdentifierStr(entry.name).data,
                        text_json(string_value(entry.attribute)));
  }
  return object;
}

static json_t *size_json(const Symbols *symbols, int symbol) {
  json_t *size = json_pack("{sssIsIsi}", "name", symbols->names[symbol], "min",
                           (json_int_t)symbols->min[symbol], "max",
                           (json_int_t)symbols->max[symbol], "root", symbols->root[symbol]);
  const SizeFormula *formula = &symbols->formulas[symbol];
  if (formula->divisor) {
    json_t *json = json_pack("{s[]sIsI}", "factors", "offset", (json_int_t)formula->offset,
                             "divisor", (json_int_t)formula->divisor);
    for (int i = 0; i < symbol; i++)
      manifest_append(json, "factors", json_integer(formula->factors[i]));
    json_object_set_new(size, "formula", json);
  }
  return size;
}

Manifest *manifest_new(Program *program, const char *target, char *const *cpu_features) {
  json_t *root = json_pack("{sss[]s[]s[]s[]s[]s[]s[]s[]}", "target", target, "cpu_features", "mesh",
                           "sizes", "cuts", "layouts", "parameters", "kernels", "functions");
  const char *export_id = attr_string(module_op(program), "spmd.export");
  if (export_id)
    json_object_set_new(root, "export", text_json(export_id));
  json_object_set_new(root, "aliases", names_json(program, "spmd.aliases"));
  json_object_set_new(root, "counters", names_json(program, "spmd.counters"));
  for (; *cpu_features; cpu_features++)
    manifest_append(root, "cpu_features", json_string(*cpu_features));
  const Mesh *mesh = &program->mesh;
  for (int i = 0; i < mesh->count; i++)
    manifest_append(
        root, "mesh",
        json_pack("{sosi}", "name", text_json(mesh->names[i]), "size", mesh->axes[i].size));
  for (int i = 0; i < program->symbols.count; i++)
    manifest_append(root, "sizes", size_json(&program->symbols, i));
  Manifest *manifest = g_new(Manifest, 1);
  *manifest = (Manifest){.program = program,
                         .root = root,
                         .constants = g_string_new(NULL),
                         .numbers = g_hash_table_new(NULL, NULL),
                         .parameter_names = parameter_names(program),
                         .parameters = json_object(),
                         .arguments = g_ptr_array_new_with_free_func(release_json),
                         .results = g_ptr_array_new_with_free_func(release_json),
                         .tensors = g_hash_table_new(NULL, NULL)};
  return manifest;
}

void manifest_free(Manifest *manifest) {
  json_decref(manifest->root);
  json_decref(manifest->parameters);
  g_string_free(manifest->constants, true);
  g_hash_table_unref(manifest->numbers);
  g_hash_table_unref(manifest->parameter_names);
  g_ptr_array_unref(manifest->arguments);
  g_ptr_array_unref(manifest->results);
  g_hash_table_unref(manifest->tensors);
  g_free(manifest);
}
