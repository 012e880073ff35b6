// Tiles the items' loops where a kernel reads across the rows that it writes, as a transpose does.
// A tile uses up each cache line that it touches; on a GPU it is the work of one block.
#pragma once

#include "lib/kernel/scalar.h"

// Returns whether it changed the nest, whose body then has to be built again.
bool tile_items(Body *body);
