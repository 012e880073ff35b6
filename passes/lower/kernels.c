#include "passes/lower/kernels.h"

#include "lib/kernel/body.h"
#include "lib/ops/splice.h"
#include "lib/target/symbols.h"

static void number_value(GHashTable *numbers, GPtrArray *words, Value value) {
  g_hash_table_insert(numbers, (void *)value.ptr, GUINT_TO_POINTER(words->len));
  g_ptr_array_add(words, (void *)type_of(value).ptr);
}

// Equal for kernels that differ only in their locations. MLIR interns types and attributes.
static const void *structure_of(Program *program, Op kernel) {
  g_autoptr(GPtrArray) words = g_ptr_array_new();
  g_autoptr(GHashTable) numbers = g_hash_table_new(NULL, NULL);
  MlirBlock block = op_block(kernel, 0);
  for (int i = 0; i < argument_count(block); i++)
    number_value(numbers, words, block_argument(block, i));
  FOR_EACH_OP(op, block) {
    g_ptr_array_add(words, (void *)op_name(op));
    for (intptr_t i = 0, count = mlirOperationGetNumAttributes(op); i < count; i++) {
      MlirNamedAttribute named = mlirOperationGetAttribute(op, i);
      g_ptr_array_add(words, (void *)named.name.ptr);
      g_ptr_array_add(words, (void *)named.attribute.ptr);
    }
    if (op_kind(op) == OP_SPLICE) // whose code has the entries on which the ranks agree
      g_ptr_array_add(words, (void *)splice_table(op).ptr);
    for (int i = 0; i < operand_count(op); i++)
      g_ptr_array_add(words, g_hash_table_lookup(numbers, operand(op, i).ptr));
    for (int i = 0; i < result_count(op); i++)
      number_value(numbers, words, result(op, i));
  }
  return program_intern(program, words->pdata, words->len * sizeof(void *));
}

static void add_to_checksum(MlirStringRef text, void *checksum) {
  g_checksum_update(checksum, (const guchar *)text.data, (gssize)text.length);
}

// Ranks compare their manifests, which must therefore differ if their kernels do.
static json_t *digest_of(Op kernel) {
  enum { DIGITS = 16 };
  g_autoptr(GChecksum) checksum = g_checksum_new(G_CHECKSUM_SHA1);
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsUseLocalScope(flags);
  mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOperationPrintWithFlags(kernel, flags, add_to_checksum, checksum);
  mlirOpPrintingFlagsDestroy(flags);
  return json_stringn(g_checksum_get_string(checksum), DIGITS);
}

static void append_part(Manifest *manifest, json_t *list, const Part *part) {
  DimSharding sharding;
  memset(&sharding, 0, sizeof sharding);
  sharding.count = 1;
  memcpy(sharding.parts, part, sizeof *part);
  int number = manifest_dim_sharding(manifest,
                                     program_intern(manifest->program, &sharding, sizeof sharding));
  json_array_append_new(list, json_integer(number));
}

static json_t *generate(Kernels *kernels, Op kernel) {
  Manifest *manifest = kernels->manifest;
  Program *program = manifest->program;
  g_autoptr(Body) body = body_build(program, kernel);
  if (!body || body->stores->len == 0)
    return body ? json_object() : NULL;
  int number = (int)json_array_size(json_object_get(manifest->root, "kernels"));
  g_autofree char *name = g_strdup_printf(KERNEL_SYMBOL, number);
  kernels->module.location = op_location(kernel);
  KernelLaunch launch = kernels->define(&kernels->module, name, body);
  if (!launch.lanes)
    return NULL;
  manifest_append(
      manifest->root, "kernels",
      json_pack("{sssiso}", "name", name, "lanes", launch.lanes, "digest", digest_of(kernel)));

  json_t *shardings = json_array(), *grid = json_array();
  for (guint i = 0; i < body->parts->len; i++)
    append_part(manifest, shardings, body->parts->pdata[i]);
  Extent items = body_nest(body, ITEM_NEST)->size;
  append_part(manifest, grid, part_intern(program, items->constant / launch.items_per_unit, NULL));
  const Part *parts[MAX_EXTENT_PARTS];
  for (int i = 0, count = extent_parts(program, items, parts); i < count; i++)
    append_part(manifest, grid, parts[i]);
  return json_pack("{sisoso}", "kernel", number, "cuts", shardings, "grid", grid);
}

json_t *kernel_attributes(Kernels *kernels, Op kernel) {
  const void *structure = structure_of(kernels->manifest->program, kernel);
  json_t *attributes = g_hash_table_lookup(kernels->steps, structure);
  if (!attributes && (attributes = generate(kernels, kernel)))
    g_hash_table_insert(kernels->steps, (void *)structure, attributes);
  return json_incref(attributes);
}
