// Which dimensions a plan is likely to shard, before there is one: those that an annotation shards,
// and all that ops tie to them. It may name too many.
#pragma once

#include "lib/ir/ir.h"

// Set the first two fields, and free `table` if the first question has made it.
typedef struct {
  Op function;
  bool shards_any;   // as under a memory limit
  GHashTable *table; // each value's dimensions, as bits
} ShardedDims;

bool may_be_sharded(Program *program, ShardedDims *known, Value value, int dim);
// Call this before `replacement` takes the place of `value`, which is then forgotten.
void inherit_sharded_dims(ShardedDims *known, Value replacement, Value value);
