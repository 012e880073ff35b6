#include "lib/planner/memo.h"

static guint key_hash(gconstpointer data) {
  const MemoKey *key = data;
  return (guint)mix_hash(mix_hash((uintptr_t)key->first, key->flags), (uintptr_t)key->second);
}

static gboolean key_equal(gconstpointer a, gconstpointer b) {
  return memcmp(a, b, sizeof(MemoKey)) == 0;
}

GHashTable *memo_create(void) {
  return g_hash_table_new_full(key_hash, key_equal, g_free, NULL);
}

void *memo_slot(GHashTable *memo, MemoKey key, size_t size, bool *is_new) {
  MemoKey *placed = g_hash_table_lookup(memo, &key);
  *is_new = !placed;
  if (!placed) {
    placed = g_malloc0(sizeof key + size);
    *placed = key;
    g_hash_table_add(memo, placed);
  }
  return placed + 1;
}
