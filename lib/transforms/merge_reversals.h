// A reversal along several sharded dimensions would send each shard once for each of them. Where
// the shards are even, it becomes a reversal within each shard and one of the ranks:
//
//   [8{x}, 12{y}]  ->  [2{x}, 4, 3{y}, 4]  ->  [6{x, y}, 4, 4], reversed along all three
//
// A corner that goes straight to its rank does not replace this. It spans only two dimensions, and
// the middle rank of an odd axis needs the halos on the way too.
#pragma once

#include "lib/ir/program.h"

// The program is propagated, and has no halos yet.
void merge_reversals(Program *program);
