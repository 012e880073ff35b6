// Sends the rows of grouped products to the ranks that hold their groups. See docs/experts.md.
//
// The products of one layer of experts share their indices, and are joined by ops that work row by
// row. A row goes to its expert's rank before the first and returns after the last, so all values
// between them exist only on that rank:
//
//   x -> grouped_matmul -> silu -> grouped_matmul -> y
//   x -> ragged_all_to_all -> grouped_matmul -> silu -> grouped_matmul -> ragged_all_to_all -> y
#pragma once

#include "lib/ops/grouped.h"

// Before planning: tells each product what it would cost to cut its groups, by setting `interior`
// and `travel`.
void estimate_routing(Program *program);
// After planning: moves the rows of each product whose rows and groups are sharded on one axis.
void route_rows(Program *program);

// ---- What those two share

// The indices that `groups` is a copy of, in another type or sharding.
Value original_groups(Value groups);
bool are_of_one_layer(Program *program, Op a, Op b);
// Whether `op` maps the rows of operand `index`, and may be given rows that hold anything.
bool maps_any_rows(Program *program, Op op, int index, unsigned *sharing);
// Drops `interior` where the plan does not keep the product's result on the ranks of its groups.
void check_interior_products(Program *program);
