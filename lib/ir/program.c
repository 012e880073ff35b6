#include "lib/ir/program.h"

#include "lib/ir/ir.h"

static const char *const stage_names[STAGE_COUNT] = {"source",      "propagated", "collectives",
                                                     "partitioned", "fused",      "planned",
                                                     "lowered",     "localized"};

const char *stage_name(Stage stage) {
  return stage_names[stage];
}

void program_set_stage(Program *program, Stage stage) {
  program->stage = stage;
  set_attr(module_op(program), "spmd.stage", string_attr(program->context, stage_name(stage)));
}

typedef struct {
  const void *bytes;
  size_t size;
  guint hash;
} Blob;

static guint blob_hash(gconstpointer blob) {
  return ((const Blob *)blob)->hash;
}

static gboolean blob_equal(gconstpointer left, gconstpointer right) {
  const Blob *a = left, *b = right;
  return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

// A word at a time, since the planner interns large, mostly zero structures in its inner loops.
static guint hash_bytes(const char *bytes, size_t size) {
  uint64_t hash = size, word;
  size_t at = 0;
  for (; at + sizeof word <= size; at += sizeof word) {
    memcpy(&word, bytes + at, sizeof word);
    hash += (word ^ word >> 29) * (UINT64_C(0x9e3779b97f4a7c15) * (at + 1));
  }
  for (; at < size; at++)
    hash = hash * 31 + (unsigned char)bytes[at];
  return (guint)(hash ^ hash >> 32);
}

const void *program_intern(Program *program, const void *bytes, size_t size) {
  Blob key = {size ? bytes : "", size, hash_bytes(bytes, size)};
  Blob *blob = g_hash_table_lookup(program->interned, &key);
  if (!blob) {
    blob = g_malloc(sizeof *blob + size);
    *blob = (Blob){memcpy(blob + 1, key.bytes, size), size, key.hash};
    g_hash_table_add(program->interned, blob);
  }
  return blob->bytes;
}

const char *program_intern_text(Program *program, const char *text) {
  return program_intern(program, text, strlen(text) + 1);
}

int find_symbol(const Program *program, const char *name) {
  for (int i = 0; i < program->symbols.count; i++)
    if (g_str_equal(program->symbols.names[i], name))
      return i;
  return -1;
}

Program *program_new(MlirModule module) {
  Program *program = g_new0(Program, 1);
  program->context = mlirModuleGetContext(module);
  program->module = module;
  program->interned = g_hash_table_new_full(blob_hash, blob_equal, g_free, NULL);
  program->decoded = g_hash_table_new(NULL, NULL);
  program->encoded = g_hash_table_new(NULL, NULL);
  return program;
}

void program_destroy(Program *program) {
  if (!program)
    return;
  mlirModuleDestroy(program->module);
  g_hash_table_unref(program->interned);
  g_hash_table_unref(program->decoded);
  g_hash_table_unref(program->encoded);
  if (program->exported)
    g_string_free(program->exported, true);
  g_free(program);
}
