// What one rank's shard in an exchange's first layout has in common with another's in the second.
// exchange_boxes lists the same elements.
#pragma once

#include "runtime/geometry/exchange.h"

int64_t common_elements(const Exchange *exchange, int holder, int receiver);
// Whether the two shardings can be compared part by part.
bool same_part_sizes(const DimSharding *a, const DimSharding *b);
