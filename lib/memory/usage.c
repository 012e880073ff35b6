#include "lib/memory/usage.h"

#include "lib/memory/addresses.h"
#include "lib/memory/lifetimes.h"
#include "lib/ops/ops.h"
#include "lib/sharding/values.h"

int64_t arena_bytes(Op function) {
  return attr_int(function, "spmd.arena_bytes", 0);
}

int64_t parameter_bytes(Program *program) {
  g_autoptr(GHashTable) uncounted = parameter_names(program);
  int64_t bytes = 0;
  FOR_EACH_ENTRY(function, program) {
    for (int i = 0; i < port_count(function, SIDE_ARGUMENT); i++)
      if (g_hash_table_remove(uncounted, port_name(program, function, SIDE_ARGUMENT, i)))
        bytes += most_bytes(program, port_value(function, SIDE_ARGUMENT, i));
  }
  return bytes;
}

GArray *live_bytes(Program *program, Op function) {
  g_autoptr(Lifetimes) lifetimes = lifetimes_new(function);
  guint count = lifetimes->ops->len;
  g_autofree int64_t *changes = g_new0(int64_t, count + 1);
  // For each offset, the op up to which it is counted, so that a value and the one that it
  // overwrites count once.
  g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
  GArray *live = g_array_sized_new(false, false, sizeof(LiveBytes), count);
  LiveBytes now = {NO_OP, 0};
  for (guint i = 0; i < count; i++) {
    now.op = g_array_index(lifetimes->ops, Op, i);
    for (int j = 0; j < result_count(now.op); j++) {
      Value value = result(now.op, j);
      int64_t bytes = aligned_bytes(most_bytes(program, value));
      Address address;
      if (!bytes || !owns_storage(value) || !find_address(value, &address) ||
          address.space != SPACE_ARENA)
        continue;
      const void *key = program_intern(program, &address.offset, sizeof address.offset);
      int from = MAX((int)i, GPOINTER_TO_INT(g_hash_table_lookup(counted, key)));
      int to = MAX(from, op_index_at(value_interval(lifetimes, value).last) + 1);
      changes[from] += bytes;
      changes[to] -= bytes;
      g_hash_table_insert(counted, (void *)key, GINT_TO_POINTER(to));
    }
    now.bytes += changes[i];
    if (op_info(now.op)->lowering == LOWER_RUNTIME)
      g_array_append_val(live, now);
  }
  return live;
}
