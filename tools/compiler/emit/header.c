// The C header of a compiled model: one declaration, and its inputs and outputs as comments.
#include "lib/ir/ir.h"
#include "lib/target/symbols.h"
#include "tools/compiler/emit/products.h"

#include <jansson.h>

// Quoted and escaped, a name cannot end its comment.
static void append_name(GString *text, const json_t *owner) {
  g_autofree char *quoted =
      json_dumps(json_object_get(owner, "name"), JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
  g_string_append(text, quoted);
}

static const json_t *table_entry(const json_t *manifest, const char *list, const json_t *number) {
  return json_array_get(json_object_get(manifest, list), json_integer_value(number));
}

static void append_dimension(GString *text, const json_t *manifest, const json_t *parts) {
  json_int_t size = 1;
  gsize start = text->len;
  for (size_t i = 0; i < json_array_size(parts); i++) {
    const json_t *part = json_array_get(parts, i), *symbols = json_object_get(part, "symbols");
    size *= json_integer_value(json_object_get(part, "size"));
    for (size_t j = 0; j < json_array_size(symbols); j++) {
      append_name(text, table_entry(manifest, "sizes", json_array_get(symbols, j)));
      g_string_append_c(text, '*');
    }
  }
  if (size == 1 && text->len > start)
    g_string_truncate(text, text->len - 1);
  else
    g_string_append_printf(text, "%lld", size);
}

static void append_port(GString *text, const json_t *manifest, const char *role,
                        const json_t *port) {
  const json_t *layout = table_entry(manifest, "layouts", json_object_get(port, "layout"));
  const json_t *dims = json_object_get(layout, "dims");
  DType type = SHARDC_F32;
  const char *type_name = json_string_value(json_object_get(layout, "type"));
  dtype_parse(type_name ? type_name : "", &type);
  g_string_append_printf(text, "//   %s ", role);
  append_name(text, port);
  g_string_append_printf(text, ": %s[", dtype_name(type));
  for (size_t dim = 0; dim < json_array_size(dims); dim++) {
    g_string_append(text, dim ? ", " : "");
    append_dimension(text, manifest, table_entry(manifest, "cuts", json_array_get(dims, dim)));
  }
  g_string_append(text, "]\n");
}

static void append_function(GString *text, const json_t *manifest, const json_t *function) {
  g_string_append(text, "//\n// function ");
  append_name(text, function);
  g_string_append_c(text, '\n');
  size_t i;
  json_t *port;
  json_array_foreach(json_object_get(function, "inputs"), i, port) {
    append_port(text, manifest, "input ", port);
  }
  json_array_foreach(json_object_get(function, "outputs"), i, port) {
    if (!json_object_get(port, "parameter"))
      append_port(text, manifest, "output", port);
  }
}

GString *write_header(Program *program, const char *symbol) {
  Op global = find_declaration(program, MANIFEST_SYMBOL);
  json_t *manifest = json_loads(attr_string(global, "value"), 0, NULL);
  if (!manifest) {
    op_error(global, "does not hold a manifest");
    return NULL;
  }
  GString *text =
      g_string_new("// Written by shardc compile. Pass the model to shardc_library_create.\n");
  const json_t *functions = json_object_get(manifest, "functions");
  for (size_t i = 0; i < json_array_size(functions); i++)
    append_function(text, manifest, json_array_get(functions, i));
  json_decref(manifest);
  g_string_append_printf(text,
                         "#pragma once\n\n"
                         "#include <shardc/runtime.h>\n\n"
                         "#ifdef __cplusplus\nextern \"C\"\n#else\nextern\n#endif\n"
                         "    const ShardcModel %s;\n",
                         symbol);
  return text;
}
